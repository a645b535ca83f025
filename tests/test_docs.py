"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import CHECKOUT, Project

PAGES = [CHECKOUT / "README.md", CHECKOUT / "config/README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
# Blocks marked `console` install things, and `text` ones need a cluster; other tests cover those.
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{language}")
    for page in PAGES
    for language, code in re.findall(r"^```(python|sh|yaml)\n(.*?)^```", page.read_text(), re.M | re.S)
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_examples_run(here, language, code):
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
