import stat
from pathlib import Path

import pytest

import tilewright
from tilewright import TilewrightError
from tilewright.files import check_output, write_bytes


@pytest.fixture(autouse=True)
def operand(here):
    Path("left.csv").write_text("1,2\n3,4\n")


@pytest.mark.parametrize("output", ["new/../left.csv", "link.csv", "folder-link/left.csv", "hard.csv"])
def test_no_spelling_of_an_input_is_taken_as_the_output(output):
    Path("link.csv").symlink_to("left.csv")
    Path("folder-link").symlink_to(".")
    Path("hard.csv").hardlink_to("left.csv")
    with pytest.raises(TilewrightError, match="is also an input"):
        tilewright.multiply("left.csv", "left.csv", output)
    assert Path("left.csv").read_text() == "1,2\n3,4\n"
    assert not Path("new").exists()


def test_an_output_inside_an_input_folder_is_refused():
    Path("x.zarr").mkdir()
    with pytest.raises(TilewrightError, match="lies inside an input"):
        check_output(Path("x.zarr/c/out.npy"), Path("x.zarr"))


def test_an_output_keeps_its_links_and_its_mode():
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    tilewright.multiply("left.csv", "left.csv", "link.csv")
    assert Path("link.csv").is_symlink()
    assert Path("private.csv").read_text().split() == ["7,10", "15,22"]
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600


def test_a_url_does_not_become_a_folder():
    url = "https://127.0.0.1:1/out.npy"
    with pytest.raises(TilewrightError, match=f"{url}: cannot be written"):
        tilewright.multiply("left.csv", "left.csv", url)
    with pytest.raises(TilewrightError, match="cannot be written"):
        write_bytes(Path(url), b"")
    assert [path.name for path in Path().iterdir()] == ["left.csv"]
