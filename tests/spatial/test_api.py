import numpy as np
import pytest
from support.spatial_programs import loop, op, program, put, send, word

import tilewright
from tilewright.errors import TilewrightError

X = word("x")
SQUARES = program({"x": 1}, loop("i", 2, op("recv", X), op("mul", X, X, X), send(X)))


def test_execute_takes_a_tape_as_an_array_a_list_or_a_file(tmp_path):
    tape = np.array([1.5, -3], np.float32)
    np.save(tmp_path / "tape.npy", tape)
    for given in (tape, tape.view(np.uint32).tolist(), tmp_path / "tape.npy", str(tmp_path / "tape.npy")):
        assert tilewright.execute(SQUARES, given).view(np.float32).tolist() == [2.25, 9]
    for given in (None, []):
        assert tilewright.execute(program({"x": 1}, put(X, 7), send(X)), given).tolist() == [7]


@pytest.mark.parametrize(
    ("tape", "complaint"),
    [
        (None, "reads 2 words"),
        ([1], "too short"),
        ([1.5, 2.5], "Convert it to float32"),
        ([[1], [2, 3]], "unequal length"),
    ],
)
def test_execute_refuses_a_tape_that_does_not_fit(tape, complaint):
    with pytest.raises(TilewrightError, match=complaint):
        tilewright.execute(SQUARES, tape)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ir", "1,2\nmul 3,1,2\n3\n"),
        ("a.txt", "# two inputs\r\n1, 2 # here\r\n\r\ncopy 3,1\r\n3"),
        ("a.json", "1,2;add 1,2;1"),
        ("a", "recv 1\nsend 1\n"),
        ("a.ir", "1,2\n2\n"),
    ],
)
def test_a_listing_in_the_ir_format_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(TilewrightError, match=r"in the challenge's \.ir format"):
        tilewright.score(tmp_path / name)
    if name.endswith(".ir"):
        with pytest.raises(TilewrightError, match=r"in the challenge's \.ir format"):
            tilewright.allocate(tmp_path / name)
