import csv
import hashlib
import json
import re
from base64 import b64decode
from dataclasses import replace
from datetime import date
from io import StringIO
from pathlib import Path

import numpy as np
import pytest
from support import dataset, unmasked

import evelab
from evelab.attacks.profiled.results import ModelResult
from evelab.models.shares import Share
from evelab.report.charts import chart_data
from evelab.report.curves import Curve, Panel, Scale
from evelab.report.document import Plot
from evelab.report.figures import draw
from evelab.report.shares import share_colours
from evelab.report.spreadsheet import _lines, as_csv
from evelab.report.wording import settings_in_words

AWKWARD = "=_</script><script>alert(1)</script> $\\frac$ 世界;@SUM(1)"


def columns_of(content):
    header, *rows = csv.reader(StringIO(content.decode("utf-8-sig")))
    return {name: [float(cell) for cell in cells if cell] for name, *cells in zip(header, *rows, strict=True)}


def test_a_report_exports_its_curves_and_keeps_a_users_text_as_text(rng, tmp_path):
    data = dataset(rng, unmasked, 1000, 300)
    result = evelab.evaluate(evelab.Dataset(data.profiling, data.attack, AWKWARD), 0, {AWKWARD: "share"}, runs=10)
    page = result.save(tmp_path).read_text()
    assert "<script>alert" not in page and "<script" not in result._repr_html_()
    assert page.index("from about") < page.index("<img")
    figures = {f"{name}.{suffix}" for name in ("findings", "rank", "shares") for suffix in ("png", "csv")}
    assert {file.name for file in tmp_path.iterdir()} >= {*figures, "report.html", "result.json"}
    assert json.loads((tmp_path / "result.json").read_text()) == result.to_dict()
    columns = columns_of((tmp_path / "rank.csv").read_bytes())
    name = "'" + AWKWARD.replace(";", ";'")
    np.testing.assert_allclose(columns[f"{name}, byte 0: mean rank"], result.results[0].mean_rank, rtol=1e-7)
    assert not any(cell.startswith(tuple("=+-@")) for title in columns for cell in title.split(";"))


@pytest.mark.parametrize(("kind", "mark"), [("svg", b"<svg"), ("pdf", b"%PDF")])
def test_the_options_of_a_report(cli, rng, kind, mark):
    np.save("traces.npy", rng.normal(size=(5, 3)))
    key, note = "c0ffee112233445566778899aabbccdd", "firmware 0123456789abcdef0123"
    options = ["--title", "Board <7>", "--note", note, "--note", f"key {key.upper()}", "--key", key]
    result = cli("plot", "traces.npy", *options, "--figures", kind, "--out", "here")
    page, digest = Path("here/report.html").read_text(), hashlib.sha256(Path("traces.npy").read_bytes()).hexdigest()
    assert (result["data_sha256"], result["date"]) == (digest, date.today().isoformat())
    assert (result["title"], result["user_notes"]) == ("Board <7>", [note, "key <hidden>"])
    assert all(text in page for text in ("<h1>Board &lt;7&gt;", note, digest, result["date"], evelab.__version__))
    assert mark in Path(f"here/overlay.{kind}").read_bytes()[:500]
    assert not list(Path("here").glob("*.png"))
    assert "png, svg or pdf" in cli.error("plot", "not even opened.npy", "--figures", "jpg")


def test_the_curves_of_any_figure_are_read_back_whole(rng):
    long = rng.normal(size=20_000)

    def drawing(figure):
        axes = figure.subplots()
        axes.plot(np.arange(len(long)) + 7, long, label="long")
        axes.fill_between([1, 2, 3], [0.5, 1, 2], [4, 5, 6], label="_band")
        axes.scatter([8, 9], [1, 2], label="dots")
        axes.axhline(4.5)
        axes.axvspan(10, 20)
        axes.set(xlabel="sample", ylabel="t")

    (panel,) = draw(Plot("name", "", "", drawing)).panels
    assert panel.zooms
    assert [(rule.axis, rule.start, rule.stop) for rule in panel.rules] == [("y", 4.5, 4.5), ("x", 10, 20)]
    columns = columns_of(as_csv([panel]))
    np.testing.assert_allclose(columns.pop("long: t"), long, rtol=1e-8)
    assert columns.pop("sample (3)") == list(range(7, 20_007))
    assert columns == {
        "sample": [1, 2, 3],
        "band: t, lower edge": [0.5, 1, 2],
        "band: t, upper edge": [4, 5, 6],
        "sample (2)": [8, 9],
        "dots: t": [1, 2],
    }


def test_a_figure_with_more_than_curves_stays_a_picture():
    for extra in ("broken_barh", ([(1, 2)], (0, 1))), ("imshow", (np.zeros((2, 2, 3)),)), ("bar", ([1], [2])):

        def drawing(figure, extra=extra):
            axes = figure.subplots()
            axes.plot([1, 2])
            getattr(axes, extra[0])(*extra[1])

        panels = draw(Plot("name", "", "", drawing)).panels
        assert not panels[0].zooms and as_csv(panels)


@pytest.mark.parametrize(
    ("budget", "points", "error"),
    [(600_000, 100_000, 1e-6), (300_000, 100_000, 2e-4), (150_000, 100_000, 0.03), (50_000, None, 0.03)],
)
def test_a_curve_fits_its_budget_and_keeps_its_peak(rng, budget, points, error):
    values, scale = rng.normal(size=100_000), Scale("", (0, 1))
    values[77_777] = 9.25
    data = chart_data([[Panel("", scale, scale, [Curve("", np.arange(len(values)), values, "#000000")])]], budget)
    assert sum(len(array["data"]) for array in data["arrays"]) <= budget
    x, y = (
        array["start"]
        + array["step"]
        * (np.frombuffer(b64decode(array["data"]), array["type"]) if array["data"] else np.arange(points))
        for array in data["arrays"]
    )
    assert (x[y.argmax()], y.max()) == (77_777, pytest.approx(9.25))
    np.testing.assert_allclose(y, values[x.astype(int)], atol=error)
    assert data["figures"][0][0]["curves"][0]["thinned"] == (points is None)


def share_at(name, *peaks):
    samples = np.arange(100, 200)
    return Share(name, samples, sum(np.exp(-np.square(samples - peak) / 4) for peak in peaks))


def test_a_share_has_its_bursts_and_keeps_its_colour_under_another_name():
    assert share_at("mask", 110, 150).ranges == [(107, 113), (147, 153)]
    named = ModelResult("share", 2, "", None, False, shares=[share_at("mask", 110, 150), share_at("masked", 180)])
    blind = replace(named, model="blind", shares=[share_at("one", 181), share_at("other", 150), share_at("new", 130)])
    (mask, masked), (one, other, new) = share_colours([named, blind])
    assert (one, other) == (masked, mask) and len({mask, masked, new}) == 3


def test_settings_are_said_in_words():
    said = settings_in_words({"bytes": [2], "align": False, "window": (5, 10), "traces": None})
    assert said == [("key bytes", "2"), ("aligned on request", "no"), ("window", "samples 5 to 9")]
    assert not re.search(r"[\[{]|True|None", str(settings_in_words({"steps": {"band": [0.1, None], "on": True}})[0][1]))


@pytest.mark.parametrize("name", ["a$_$b", r"$\frac$", r"cost \$5"])
def test_a_dollar_anywhere_in_a_figure_is_drawn_as_typed(name):
    def figure_of(figure):
        axes = figure.subplots()
        axes.plot([1, 2], label=name)
        axes.set(title=name, xlabel=name)
        axes.set_yticks([1], [name])
        axes.legend()

    drawn = draw(Plot("name", "", "", figure_of), "svg")
    (panel,) = drawn.panels
    assert {panel.title, panel.x.label, panel.y.ticks[1], panel.curves[0].label} == {name}


def test_numbers_of_any_size_are_spelled_to_nine_digits_and_gaps_stay_empty(rng):
    numbers = rng.normal(size=600) * 10.0 ** np.arange(-290, 310).clip(max=300)
    edges = np.array([100, 10.05, np.nan, -np.inf, 1 / 3, 0])
    cells = np.array([line.split(",") for line in _lines([numbers, edges], slice(0, 600)).decode().splitlines()])
    np.testing.assert_allclose(cells[:, 0].astype(float), numbers, rtol=6e-9)
    assert cells[:7, 1].tolist() == ["100.0", "10.05", "", "", "0.333333333", "0.0", ""]
