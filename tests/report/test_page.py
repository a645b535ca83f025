"""The page in a real Chromium."""

import json
import os
import random
import re
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support.projects import CHECKOUT, EXAMPLES
from support.stages import read, run_all

import tilewright
from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit
from tilewright.report.page import MAX_ILLUSTRATED_JOBS

MARKUP = "<img src=x onerror=alert(1)><!--measured-->"
LONG_NAME = "/".join(f"block_{n}/FusedBatchNorm" for n in range(9))
ALL_LAID_OUT = "section { content-visibility: visible }"
PHONE = {"width": 390, "height": 800}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Each visible piece of text, with its size and box.
TEXTS = """() => [...document.querySelectorAll("body *:not(script)")]
    .filter(e => [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()) && e.getClientRects().length)
    .map(e => ({text: e.textContent, size: parseFloat(getComputedStyle(e).fontSize),
                ...e.getBoundingClientRect().toJSON()}))"""

# The words, and the figures with their units, that take two lines. A long name may break after a separator.
BROKEN_WORDS = """() => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const broken = [], range = new Range();
    while (walker.nextNode()) {
        const node = walker.currentNode, inCell = node.parentElement.matches(".list td");
        for (const word of node.data.matchAll(inCell ? /^[\\d.]+ \\S+$|[\\w,]+/g : /[\\w,]+/g)) {
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""
LEFT = "e.getBoundingClientRect().left"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    generator = random.Random(1)
    with chdir(tmp_path_factory.mktemp("page")):
        rows = [f"op{n},{n},{n + 3},{generator.choice([4, 64, 1 << 20])}" for n in range(300)]
        Path("many.csv").write_text("\n".join(["id,lower,upper,size", f"{MARKUP},150,151,{1 << 22}", *rows]))
        program = (EXAMPLES / "sum-of-squares.json").read_text()
        Path("marked.json").write_text(program.replace('"square"', json.dumps(MARKUP)))
        Path(f"{MARKUP}.csv").write_text("not buffers")
        run_all(
            product={"left": str(EXAMPLES / "left.csv"), "right": str(EXAMPLES / "right.csv")},
            program={"program": "marked.json"},
            net={
                "mlp": {"optimizer": "sgd", "epochs": 1},
                "until": "score",
                "sweep": {"mlp.seed": [2, 3, 4]},
            },
            tile={"buffers": str(CHECKOUT / "config/tile-92.json")},
            many={"buffers": "many.csv", "capacity": "16MiB"},
            broken={"buffers": f"{MARKUP}.csv"},
        )
        return Path("results").resolve()


@pytest.fixture
def visit(browser, results):
    pages, surprises = [], []

    def visit(folder=results, **options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("console", lambda message: surprises.append(message.text))
        page.on(
            "request", lambda request: request.url.endswith("report.html") or surprises.append(request.url)
        )
        page.goto((folder / "report.html").as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert surprises == []


def section(page, job):
    page.get_by_role("link", name=job, exact=True).click()
    return page.locator("section:target")


def jobs_shown(page):
    return page.locator("#jobs tbody tr:visible td:first-child").all_inner_texts()


def test_without_scripts_it_answers_the_first_questions(visit, results):
    page = visit(java_script_enabled=False)
    assert page.locator("#counts").inner_text() == "8 jobs: 1 failed 1 infeasible 6 ok"
    assert jobs_shown(page)[:2] == ["broken", "tile"]
    assert page.locator("section").count() == page.get_by_role("link", name="Back to all jobs").count()
    assert page.locator("img").count() == 0
    assert page.content().count("&lt;img src=x") >= 3

    tile = section(page, "tile")
    assert tile.locator(".area b.guilty").count() == 5
    assert sorted(tile.locator(".callout").all_inner_texts()) == ["0", "2"]
    assert tile.locator(".list").first.locator("tr", has_text="Ipu21").count() == 5
    assert tile.locator(".upright").count() == tile.locator(".boundary").count() == 1
    assert not re.search("4,?294,?967,?29", tile.inner_html())

    product = section(page, "product").text_content()
    for expected in (
        "product/product.npy",
        "left.csv",
        "Nothing wrapped",
        "gemm, measured",
        "1×1×1",
        "cycles",
    ):
        assert expected in product
    regions = section(page, "product").locator("figure", has_text="Energy by region").text_content()
    assert "the tape" in regions
    assert sum(map(float, re.findall(r"([\d.]+)%", regions))) == pytest.approx(100, abs=1)


def test_a_buffer_can_be_found_and_zoomed_to(visit):
    many = section(visit(), "many")
    assert many.locator(".upright").inner_text() == "peak at step 150"
    assert MARKUP in many.locator(".list td").first.inner_text()
    assert (
        min(many.locator(".area b").evaluate_all("all => all.map(e => e.getBoundingClientRect().height)"))
        >= 2
    )
    many.get_by_label("Find a buffer by id").fill("op77")
    assert many.locator("output").inner_text().startswith("op77: ")
    label = many.locator(".area b[title*='1,048,576'] span").first
    assert not label.is_visible()
    for _ in range(5):
        many.get_by_role("button", name="Zoom in").click()
    assert label.is_visible()
    found, view = many.locator(".found").bounding_box(), many.locator(".view").bounding_box()
    assert view["x"] < found["x"] < view["x"] + view["width"]


def test_the_table_sorts_and_filters(visit):
    page = visit(viewport={"width": 860, "height": 800})
    assert set(page.locator("#jobs a").evaluate_all("all => all.map(e => e.getClientRects().length)")) == {1}
    page.get_by_role("button", name="Job").click()
    assert jobs_shown(page) == sorted(jobs_shown(page))
    page.get_by_role("button", name="Job").click()
    assert jobs_shown(page)[0] == "tile"
    page.get_by_label("Filter the jobs").fill("buffers ok")
    assert "many" in jobs_shown(page)
    assert "product" not in jobs_shown(page)


def test_on_a_phone_nothing_is_tiny_or_clipped_and_equal_costs_share_a_label(visit):
    page = visit(viewport=PHONE)
    page.add_style_tag(content=ALL_LAID_OUT)
    texts = page.evaluate(TEXTS)
    assert [text for text in texts if text["size"] < 12 or text["left"] < 0 or text["right"] > 390] == []
    assert page.locator(".dot").all_inner_texts() == ["A", "", ""]


def test_it_has_a_dark_theme_and_prints_in_colour_on_white(visit):
    page = visit(color_scheme="dark")

    def style(selector, name):
        return page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{name}")

    def lightness(colour):
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    assert lightness(style("body", "backgroundColor")) < 50 < 200 < lightness(style("body", "color"))
    page.emulate_media(media="print")
    assert lightness(style("body", "backgroundColor")) == 255
    assert style(".bars i", "printColorAdjust") == "exact"
    assert style("section", "contentVisibility") == "visible"


def test_only_what_was_measured_is_left_out_of_the_pages_digest(results, tmp_path):
    copy = Path(shutil.copytree(results, tmp_path / "results"))
    html = (copy / "report.html").read_text()
    for old, sound in (("Measured times", True), ("8,272", False)):
        assert old in html
        (copy / "report.html").write_text(html.replace(old, "0"))
        assert (audit(copy, KINDS).problems == []) == sound


def test_many_jobs_and_buffers_keep_the_page_small(here):
    lines = (f"{index},{index},{index + 3},{1 + index % 7}" for index in range(9000))
    Path("big.csv").write_text("\n".join(["id,lower,upper,size", *lines]))
    small = {"buffers": str(EXAMPLES / "buffers.csv"), "sweep": {"capacity": list(range(20_000, 20_120))}}
    run_all(big={"buffers": "big.csv", "capacity": 100}, small=small)
    assert len(read("summary.json")["jobs"]) == 121
    html = Path("results/report.html").read_text()
    assert html.count("<section") == MAX_ILLUSTRATED_JOBS
    assert html.count("<b ") == 6 * (MAX_ILLUSTRATED_JOBS - 1)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("crowded")):
        rows = [f"b{n},0,2,{1000 + n}" for n in range(40)]
        Path("full.csv").write_text("\n".join(["id,lower,upper,size", *rows]))
        sizes = {"small": 8, "large": 4096, "empty": 0, "two  words": 1, LONG_NAME: 2000}
        Path("two.csv").write_text(
            "id,lower,upper,size" + "".join(f"\n{k},0,2,{v}" for k, v in sizes.items())
        )
        Path("device").mkdir()
        shape = tilewright.network(EXAMPLES / "network.tflite").arrays[1]["output"].shape
        np.save("device/1.npy", np.full(shape, 77, np.int8))
        memories = [
            {"name": "sram", "capacity": 64, "cost": 1},
            {"name": "psram", "capacity": "8KiB", "cost": 9},
        ]
        product = {"left": str(EXAMPLES / "left.csv"), "right": str(EXAMPLES / "right.csv")}
        keys = {"capacity": ["1MiB", "8KiB", 20000], "time_limit": [5], "until": ["allocate"]}
        run_all(
            full={"buffers": "full.csv", "capacity": 20_000},
            two={"buffers": "two.csv", "sweep": {"memories": [memories]}},
            sizes={"buffers": str(EXAMPLES / "buffers.csv"), "sweep": keys},
            early=product | {"until": "gemm"},
            primes=product | {"until": "manifest", "sweep": {"modulus": ["2^61-1", 65521]}},
            broken=product | {"right": product["left"]},
            layer=product | {"requantize": {"scale": 90, "dtype": "int8"}, "until": "replay"},
            device={"network": str(EXAMPLES / "network.tflite"), "dumps": "device"},
        )
        return Path("results").resolve()


def test_a_status_is_said_once_and_settings_read_and_sort_as_in_the_config(visit, crowded):
    page = visit(crowded)
    headings = page.locator("h2").all_text_contents()
    assert {"broken failed at manifest", "early unchecked 2×3×2 computed"} < set(headings)
    assert page.locator("#counts").inner_text() == "11 jobs: 2 failed 2 infeasible 1 unchecked 6 ok"
    assert page.locator("h2 .attention", has_text="unchecked").count() == 1
    assert section(page, "full").text_content().count("bytes short") == 1
    memory = "{name: sram, capacity: 64, cost: 1}"
    assert memory in page.locator("#jobs").inner_text()
    assert memory in (crowded / "summary.csv").read_text()
    page.get_by_role("button", name="capacity").click()
    assert page.locator("[data-name=capacity]").all_inner_texts()[:3] == ["8KiB", "20000", "1MiB"]
    page.get_by_role("button", name="modulus").click()
    assert page.locator("[data-name=modulus]").all_inner_texts()[:2] == ["65521", "2^61-1"]


def test_no_word_is_broken_or_cut_off(visit, crowded):
    page = visit(crowded, viewport={"width": 700, "height": 800})
    page.add_style_tag(content=ALL_LAID_OUT)
    # At this width a network's table scrolls, but the table of jobs does not.
    assert page.evaluate(BROKEN_WORDS) == []
    assert page.locator(".scrolls").evaluate("e => e.scrollWidth <= e.clientWidth")
    for width, media in (1100, "screen"), (768, "screen"), (700, "print"):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate(BROKEN_WORDS) == []
        assert page.locator(".scrolls").evaluate("e => e.scrollWidth <= e.clientWidth")
        assert [text for text in page.evaluate(TEXTS) if text["right"] > width] == []
        for area in page.locator(".area:has(.callout)").all():
            edge = area.bounding_box()["x"]
            assert area.locator(".callout span").evaluate_all(f"all => all.every(e => {LEFT} >= {edge})")


def test_a_saturated_layer_and_a_wrong_device_say_so(visit, crowded):
    page = visit(crowded)
    layer, replay = (
        section(page, "layer").text_content(),
        json.loads((crowded / "layer/replay.json").read_text()),
    )
    assert layer.count("4 of 4 requantized values (100%) saturate") == 1
    assert "true integers" not in layer
    assert f"Root of the requantized values: {replay['requantized_root']}" in layer
    assert "Block plan: 1 block" in layer
    device = section(page, "device")
    assert device.locator("tr.wrong td:first-child").all_inner_texts() == ["1"]
    assert device.locator("td:last-child").first.inner_text() == "no dump"


def test_a_long_list_opens_largest_first_and_print_leaves_nothing_out(visit, crowded):
    page = visit(crowded)
    full = section(page, "full")
    peak, blame = (
        full.locator("figure:has(table)", has_text=title) for title in ("The peak", "cannot all fit")
    )
    assert peak.locator("td:first-child:visible").count() == 12
    peak.get_by_text("28 more rows").click()
    assert peak.locator("td:first-child:visible").all_inner_texts() == [f"b{n}" for n in range(39, -1, -1)]

    page.get_by_label("Filter the jobs").fill("broken")
    full.get_by_label("Find a buffer by id").fill("b7")
    full.get_by_role("button", name="Zoom in").click()
    page.emulate_media(media="print")
    assert len(jobs_shown(page)) == 11
    assert blame.locator("tr:visible").count() == blame.locator("tr").count() > 13
    assert full.locator(".view").evaluate("e => e.scrollWidth < e.clientWidth + 5")
    assert (
        len({*full.locator(".guilty").evaluate_all("all => all.map(e => getComputedStyle(e).background)")})
        == 1
    )
    assert full.locator(".x span:visible").all_inner_texts() == ["0", "2"]


def test_a_search_finds_any_buffer(visit, crowded):
    page = visit(crowded)
    page.add_style_tag(content=ALL_LAID_OUT)
    two = page.locator("section", has_text="psram")
    search, said = two.get_by_label("Find a buffer by id").first, two.locator("output").first
    for name, answer in (
        ("large", "4,096 bytes at 0 in psram"),
        ("empty", "0 bytes"),
        ("other", "No such"),
        (two.locator("td", has_text="words").inner_text(), "two  words"),
        ("m", "(1 of 3;"),
    ):
        search.fill(name)
        assert answer in said.text_content()
    found = set()
    for _ in range(3):
        search.press("Enter")
        found.add(said.text_content().partition(":")[0])
    assert found == {"small", "empty", LONG_NAME}
    tile = section(visit(), "tile")
    roots = max(
        tile.locator(".area b").evaluate_all("all => all.map(e => e.dataset.keywords ?? '')"), key=len
    )
    tile.get_by_label("Find a buffer by id").fill(roots.split()[-1])
    assert tile.locator(".found").first.get_attribute("data-keywords") == roots


def test_labels_and_axes_stay_in_a_zoomed_view(visit, crowded):
    full = section(visit(crowded), "full")
    for _ in range(4):
        full.get_by_role("button", name="Zoom in").click()
    frame = full.locator(".view").bounding_box()

    def in_view(selector):
        boxes = full.locator(selector).evaluate_all(
            "all => all.map(e => ({text: e.textContent, ...e.getBoundingClientRect().toJSON()}))"
        )
        return [
            box["text"]
            for box in boxes
            if box["width"]
            and 0 <= box["x"] - frame["x"] < frame["width"]
            and 0 <= box["y"] - frame["y"] < frame["height"]
        ]

    assert in_view(".level span") == ["capacity 20,000"]
    assert len(in_view(".area b span")) >= 2
    addresses = [int(text.replace(",", "")) for text in in_view(".y span")]
    assert len(addresses) >= 4
    assert addresses == pytest.approx([40_780 / 2] * len(addresses), rel=1 / 14)
