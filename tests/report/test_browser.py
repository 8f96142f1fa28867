"""The pages in Chromium: the one on PATH, or the one that EVELAB_BROWSER names."""

import os
import re
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pypdfium2
import pytest
from playwright.sync_api import sync_playwright
from support import dataset, only_plaintext, unmasked

import evelab
from evelab import api, cipher
from evelab.cipher.audit import attacks, auditing
from evelab.report.document import Document, Table
from evelab.report.page import as_html

SCREENS = [(375, 667), (640, 800), (1280, 720)]
WITH_FINDINGS = ("leaks", "found", "broken", "proven")
"""Their evidence is the first row of the first table. That of the others is the verdict's own text."""
PRINTED_WIDTH = 672
"""A4 without its margins, in pixels."""
CLIPPED = """() => {
    const width = document.documentElement.clientWidth;
    return [...document.body.querySelectorAll("*:not(svg *), svg text")].filter((element) => {
        const box = element.getBoundingClientRect();
        const frame = element.closest(".panel")?.getBoundingClientRect() ?? { left: 0, right: width };
        if (!box.width || element.closest("#js-plotly-tester")) return false;
        const overflows = !element.closest(".panel") && element.clientWidth
            && element.scrollWidth > element.clientWidth + 1;
        return overflows || box.left < frame.left - 1 || box.right > frame.right + 1;
    }).map((element) => element.outerHTML.slice(0, 200));
}"""
COLOURS = """() => [...document.querySelectorAll(".verdict, td, .caption")].map((element) => {
    const ground = element.closest(".verdict") ?? document.body;
    return [getComputedStyle(element).color, getComputedStyle(ground).backgroundColor];
})"""


@pytest.fixture(scope="module")
def page():
    if not (program := os.environ.get("EVELAB_BROWSER") or shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH, and EVELAB_BROWSER names no other")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser.new_page(offline=True)


def generator():
    return np.random.default_rng(0)


@cache
def device(verdict):
    data = dataset(generator(), unmasked if verdict == "leaks" else only_plaintext, 1500, 500, samples=10)
    if verdict == "inconclusive":
        data = dataset(generator(), only_plaintext, 30, 20, samples=10)
    return replace(data, name="a_capture_with_a_name_that_is_long_and_has_nowhere_to_break_" * 2)


def scored(verdict):
    data = device(verdict)
    return api.score(generator().dirichlet(np.full(256, 50), len(data.attack)), data, 0, runs=10)


def audited(encrypt, **options):
    return api.cipher_report(cipher.audit(encrypt, 4, **options))


@cache
def game(**options):
    return cipher.train("pad", bits=3, eve_resets=0, **options)


@cache
def hardened(factor):
    return api.harden(dataset(generator(), lambda plaintext, secret, mask: [secret], 2500, 800, samples=10), 0, factor)


def short_of_its_factor():
    result = hardened(4)
    attempts = [replace(attempt, traces=result.traces_before) for attempt in result.plan.attempts]
    return replace(result, plan=replace(result.plan, attempts=attempts))


REPORTS = {
    **{
        (command, verdict): lambda run=run, verdict=verdict: run(verdict)
        for command, run in {
            "evaluate": lambda verdict: api.evaluate(device(verdict), 0, runs=10),
            "score": scored,
            "leakage": lambda verdict: api.run_leakage(device(verdict), byte=0),
        }.items()
        for verdict in ("leaks", "inconclusive", "no-leak-found")
    },
    ("cpa", "found"): lambda: api.run_cpa(device("leaks"), order=1),
    ("cpa", "nothing-found"): lambda: api.run_cpa(device("inconclusive"), order=1),
    ("harden", "checked"): lambda: hardened(4),
    ("harden", "falls-short"): short_of_its_factor,
    ("harden", "not-checked"): lambda: hardened(1000),
    ("harden", "no-plan"): lambda: api.harden(device("no-leak-found"), 0),
    ("plot", ""): lambda: api.plot(device("leaks")),
    ("audit", "broken"): lambda: audited(lambda message, key: message ^ key[:, :1]),
    ("audit", "not-broken"): lambda: audited(np.bitwise_xor),
    ("audit", "undecryptable"): lambda: audited(lambda message, key: key),
    ("audit", "decrypt-fails"): lambda: audited(np.bitwise_xor, decrypt=lambda sent, key: sent),
    ("train", "proven"): lambda: api.cipher_report(game()),
    ("train", "not-converged"): lambda: api.cipher_report(game(max_loops=1)),
}


def luminance(colour):
    channels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    return (((channels + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


def printed(page):
    with pypdfium2.PdfDocument(page.pdf(prefer_css_page_size=True)) as pdf:
        assert pdf[0].get_size() == pytest.approx((595, 842), abs=1)
        return [
            (sheet.get_textpage().get_text_bounded(), len(list(sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))))
            for sheet in pdf
        ]


def resize(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.wait_for_function(
        "() => [...document.querySelectorAll('.panel')].every((box) => box.layout.width === box.clientWidth)"
    )


@pytest.mark.parametrize(("command", "verdict"), REPORTS)
def test_every_verdict_can_be_read_on_every_screen_and_on_paper(page, monkeypatch, command, verdict):
    monkeypatch.setattr(attacks, "WIDE_STEPS", 1)  # a short audit has the same page
    monkeypatch.setattr(auditing, "TRAINING_EXAMPLES", 2000)
    document = REPORTS[command, verdict]().document()
    assert document.verdict == verdict
    page.emulate_media(media="screen", color_scheme="dark")
    page.set_content(as_html(document, [], zoom=False).decode())
    for width, height in SCREENS:
        resize(page, width, height)
        assert page.evaluate(CLIPPED) == []
        evidence = page.locator("tbody tr" if verdict in WITH_FINDINGS else ".verdict").first.bounding_box()
        assert evidence["y"] + evidence["height"] <= height
    for text, ground in {tuple(pair) for pair in page.evaluate(COLOURS)}:
        assert luminance(text) + 0.05 > 4.5 * (luminance(ground) + 0.05)
    assert not re.search(r"with share\b|\bm\d+\b|\[\d+\]|\b(False|True|None)\b(?! of)", page.inner_text("body"))
    page.emulate_media(media="print")
    resize(page, PRINTED_WIDTH, 1000)
    assert page.evaluate(CLIPPED) == []


def test_a_printed_table_repeats_its_header_and_loses_no_cell(page):
    header = [f"column{index}" for index in range(10)]
    rows = [[f"r{row}c{column}" for column in range(10)] for row in range(90)]
    page.emulate_media(media="print")
    page.set_content(as_html(Document("", "leaks", "", {}, [Table("", header, rows)]), []).decode())
    sheets = [text.split() for text, _ in printed(page)]
    assert (
        sum("column9" in words for words in sheets) == sum(any("c9" in word for word in words) for words in sheets) > 1
    )
    assert {cell for row in rows for cell in row} <= {word for words in sheets for word in words}


def opened(page, result, folder):
    troubles = []
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request.url))
    page.emulate_media(media="screen", color_scheme="dark")
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto((file := result.save(folder)).as_uri())
    page.wait_for_selector("body[data-charts]", timeout=120_000)
    assert file.stat().st_size < 10_000_000
    return troubles


def test_the_figures_fit_every_screen_and_print_as_pictures(page, tmp_path):
    name = "<b>%{x}</b> <img src=x onerror=alert(1)>"
    result = api.evaluate(device("leaks"), 0, {name: "share"}, runs=10)
    troubles = opened(page, result, tmp_path)
    assert name in page.inner_text("figure:has([data-file='rank.csv']) .legend")
    for width, height in SCREENS:
        resize(page, width, height)
        assert page.evaluate(CLIPPED) == []
    assert page.locator("img:visible").count() < page.locator("figure").count()
    page.emulate_media(media="print")
    assert sum(pictures for _, pictures in printed(page)) == page.locator("figure").count()
    assert troubles == []
    page.goto("about:blank")


def test_a_peak_among_100000_samples_can_be_zoomed_into_and_pointed_at(page, rng, tmp_path):
    traces = rng.normal(size=(4, 100_000))
    traces[0, 77_777] = 12.5
    troubles = opened(page, api.plot(evelab.Dataset(evelab.TraceSet(traces)), [0], align=False), tmp_path)
    panel = page.locator(".panel").first
    area = panel.locator(".nsewdrag")
    area.scroll_into_view_if_needed()

    def move_to(sample, value):
        box, ranges = area.bounding_box(), panel.evaluate("box => [box.layout.xaxis.range, box.layout.yaxis.range]")
        across, up = ((place - low) / (high - low) for place, (low, high) in zip((sample, value), ranges, strict=True))
        page.mouse.move(box["x"] + across * box["width"], box["y"] + (1 - up) * box["height"], steps=2)

    def point_at(sample):
        move_to(sample, traces[0, sample])
        label = panel.locator(".hovertext", has_text=f"sample {sample:,}").text_content()
        assert float(label.rpartition("value")[2]) == pytest.approx(traces[0, sample], abs=1e-3)

    point_at(77_777)
    for reach in (2000, 40):
        page.wait_for_timeout(400)  # or the drag counts as a double click
        move_to(77_777 - reach, 8)
        page.mouse.down()
        move_to(77_777 + reach, 8)
        page.mouse.up()
        page.wait_for_function(f"box => box.layout.xaxis.range[0] > {77_777 - 2 * reach}", arg=panel.element_handle())
    point_at(77_790)
    assert troubles == []
    page.goto("about:blank")
