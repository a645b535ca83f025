import csv
import io
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from support.projects import CHECKOUT, EXAMPLES
from support.stages import run_all

from tilewright.report.summary import summary_csv

pytestmark = pytest.mark.usefixtures("here")

MARKUP = "<img src=x onerror=alert(1)>"
QUIET_BROWSER = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, tag, style=""):
        return sum(name == tag and style in found.get("class", "") for name, found in self.elements)


def in_chromium(path):
    browser = shutil.which("chromium")
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [
        browser,
        *QUIET_BROWSER,
        *sandbox,
        f"--user-data-dir={Path('browser').resolve()}",
        "--dump-dom",
    ]
    loaded = subprocess.run([*command, path.resolve().as_uri()], capture_output=True, text=True, timeout=120)
    return Page(loaded.stdout)


def test_the_page_in_a_browser():
    Path("marked.csv").write_text(f"id,lower,upper,size\n{MARKUP},0,2,8\nb,1,3,8\n")
    Path("marked.json").write_text(
        (EXAMPLES / "sum-of-squares.json").read_text().replace('"square"', json.dumps(MARKUP))
    )
    Path(f"{MARKUP}.csv").write_text("not buffers")
    rows = run_all(
        product={"left": str(EXAMPLES / "left.csv"), "right": str(EXAMPLES / "right.csv")},
        program={"program": "marked.json"},
        net={"mlp": {"optimizer": "sgd", "epochs": 1}, "until": "score", "sweep": {"mlp.width": [2, 3, 4]}},
        tile={"buffers": str(CHECKOUT / "config/tile-92.json")},
        buffers={"buffers": "marked.csv"},
        broken={"buffers": f"{MARKUP}.csv"},
    )
    page = in_chromium(Path("results/report.html"))

    shown = [tag for tag, _ in page.elements if tag in ("table", "section")]
    assert shown[0] == "table"
    for row in rows.values():
        assert row["verdict"] in page.text
    for caption in (
        "Block plan",
        "certified peak",
        "naive loop",
        "by region",
        "by loop nest",
        "by tile",
        "957,440",
    ):
        assert caption in page.text
    assert (page.count("path", "guilty"), page.count("path", "reserved"), page.count("circle")) == (5, 1, 3)

    assert page.text.count(MARKUP) >= 3
    assert page.count("img") == page.count("script") == page.count("link") == 0
    assert all(found.get("href", "#").startswith("#") and "src" not in found for _, found in page.elements)


def test_many_buffers_take_few_elements():
    lines = (f"{index},{index},{index + 3},{1 + index % 7}" for index in range(30_000))
    Path("many.csv").write_text("\n".join(["id,lower,upper,size", *lines]))
    assert run_all(many={"buffers": "many.csv", "capacity": 100})["many"]["allocation"] == "placed"
    page = Page(Path("results/report.html").read_text())
    assert page.count("path", "buffer") > 0
    assert len(page.elements) < 200


def test_text_stays_text_in_a_spreadsheet():
    row = {
        "job": "a",
        "reason": '=HYPERLINK("x")',
        "warnings": ["@sum", "b"],
        "swept": {"+key": "-1+1"},
        "height": 5,
    }
    assert list(csv.reader(io.StringIO(summary_csv([row])))) == [
        ["job", "'+key", "reason", "warnings", "height"],
        ["a", "'-1+1", '\'=HYPERLINK("x")', "'@sum; b", "5"],
    ]
