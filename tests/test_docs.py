"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import CHECKOUT, Project

PAGES = [CHECKOUT / "README.md", CHECKOUT / "config/README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
# Blocks marked `console` install things, and `text` ones need a cluster; other tests cover those.
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{language}")
    for page in PAGES
    for language, code in re.findall(r"^```(python|sh|yaml)\n(.*?)^```", page.read_text(), re.M | re.S)
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_examples_run(here, language, code):
    if "iverilog" in code and not (shutil.which("iverilog") or os.environ.get("CI")):
        pytest.skip("needs Icarus Verilog")
    tilewright = [sys.executable, "-m", "tilewright"]
    if language == "yaml":
        subprocess.run([*tilewright, "init"], check=True)
        Path("config/config.yaml").write_text(code)
        assert Project(here, [*tilewright, "run"]).run()
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        interpreter = [sys.executable] if language == "python" else ["bash", "-e"]
        done = subprocess.run(
            [*interpreter, "-c", code], env=os.environ | {"PATH": path}, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def block_of(page, language):
    return re.search(rf"^```{language}\n(.*?)^```", (CHECKOUT / "docs" / page).read_text(), re.M | re.S)[1]


def test_a_new_kind_of_job_is_a_module_a_line_and_a_schema(tmp_path):
    project = Project(tmp_path / "work")
    package = project.use_a_copy_of_the_checkout(tmp_path / "copy")
    (package / "kinds/count.py").write_text(block_of("internals/architecture.md", "python"))
    (package / "schemas/jobs/count.schema.json").write_text(block_of("internals/architecture.md", "json"))
    with (package / "kinds/table.py").open("a") as table:
        table.write("from tilewright.kinds.count import CountJob\nKINDS += (CountJob,)\n")
    (project / "poem.txt").write_text("a rose is a rose")
    project.configure(roses={"text": "poem.txt", "word": "rose"})
    assert project.run() == {"roses/manifest", "roses/count"}
    assert (project / "results" / project.summary()["roses"]["result"]).read_text() == "2"
