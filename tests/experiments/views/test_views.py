"""Tables, reports and comparisons."""

import csv
import io
import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.image import imread

from engagement.kernel import flights
from experiments.commands.sweep.report import format_setting_name
from experiments.views import style
from experiments.views.figure_options import FigureOptions
from experiments.views.latex import format_latex_table
from experiments.views.page import Chart, Page
from experiments.views.rendering import draw_chart, render_chart
from experiments.views.table import ExactNumber, Table
from kftune import InputError, load_config, load_result, ranges, report, simulate, sweep, tune
from tests.support.helpers import FIXTURES, load_small_config
from tuner.statistics.confidence_intervals import Interval

SPECIAL_CHARACTERS = r"=cmd|<b>&$\x_{1}%#$"


def test_user_text_is_escaped_in_every_format():
    table = Table(
        "t",
        SPECIAL_CHARACTERS,
        [{"name": SPECIAL_CHARACTERS, "gain_m": Interval(value=-1, low=-2, high=math.nan)}],
    )
    assert list(csv.reader(io.StringIO(table.as_csv()))) == [
        ["name", "gain_m", "low_gain_m", "high_gain_m"],
        [f"'{SPECIAL_CHARACTERS}", "-1.0", "-2.0", ""],
    ]
    escaped = r"=cmd\textbar{}\textless{}b\textgreater{}\&\$\textbackslash{}x\_\{1\}\%\#\$"
    assert format_latex_table(table, "").count(escaped) == 2
    assert table.as_markdown("").count(r"=cmd\|\<b\>\&\$\\x\_{1}%#\$") == 2


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_no_text_becomes_a_formula_or_breaks_a_row(text):
    _, (cell,) = csv.reader(io.StringIO(Table("t", "", [{"name": text}]).as_csv(), newline=""))
    assert cell in (text, f"'{text}")
    assert not cell.strip().startswith(tuple("=+-@"))


@pytest.mark.slow
def test_a_comparison_shows_the_settings_that_differ():
    special_name = "=a&b$_$"
    tune(load_small_config(), out=special_name)
    tune(load_small_config(sensor__noise_factor=2), out="second")
    compared = report(special_name, "second", out="both")
    assert compared.differences == {"sensor.noise_factor": [4, 2]}
    html = Path("both/report.html").read_text(encoding="utf-8")
    assert "=a&amp;b$_$" in html
    assert special_name not in html
    assert html.count("<img") == 6
    with Path("both/tables/headlines.csv").open(encoding="utf-8") as file:
        rows = {name: values for name, *values in csv.reader(file)}
    assert rows["gain_m"] == [
        str(load_result(name).validation.gain_m) for name in (special_name, "second")
    ]


def test_a_figure_shows_its_results_numbers_in_the_shared_colours():
    config = load_small_config(scan__step_km=5)
    result = ranges(config, factors={"los_rate": [1.1, 1.1]})
    (axes,) = result.plot().axes
    lines = {line.get_label(): line for line in axes.lines}
    for name, curve, color in [
        ("tuned", result, style.TUNED_COLOR),
        ("untuned", result.untuned, style.UNTUNED_COLOR),
    ]:
        assert [y for y in lines[name].get_ydata() if y == y] == curve.mean_miss_m
        assert lines[name].get_color() == color
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("launch range (km)", "mean miss (m)")
    with pytest.raises(InputError, match="miss-against-range"):
        result.plot("other")


@pytest.mark.slow
@pytest.mark.parametrize("fraction", [0.3, 1])
def test_runs_that_are_not_finite_are_counted_stored_and_drawn(monkeypatch, fraction):
    build_initial_states = flights.build_initial_states

    def build_states_with_nan(model, cases, runs):
        states = build_initial_states(model, cases, runs)
        states["tuning"][states["tuning"][:, 2] < 0.64 + 0.8 * fraction + 0.2 * (fraction < 1)] = (
            np.nan
        )
        return states

    monkeypatch.setattr(flights, "build_initial_states", build_states_with_nan)
    for study in (simulate, ranges):
        result = study(load_small_config(), out=study.__name__)
        assert "became non-finite" in str(result)
    assert load_result("simulate").miss_m == [math.inf] * 5
    assert load_result("ranges").max_km is None
    if fraction == 1:
        with pytest.raises(InputError, match="no candidate had a finite cost"):
            tune(load_small_config())
        return
    result = tune(load_small_config(search__explain=True), out="tune")
    assert result.factors["los_rate"][0] * result.factors["closing_velocity"][0] >= 1.08
    assert result.trials[0].not_finite > 0
    assert "The baseline fails on" in str(load_result("tune"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["simulate", "tune", "ranges", "envelope", "sweep", "track"])
def test_no_figure_is_clipped_at_journal_column_width(name):
    result = load_result(FIXTURES / "format-2" / name)
    for chart in result.page().charts:
        figure = result.plot(chart.name, size=3.4)
        figure.draw_without_rendering()
        bounding_box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
        assert width == 3.4
        assert (
            min(bounding_box.x0, bounding_box.y0, width - bounding_box.x1, height - bounding_box.y1)
            > -0.01
        ), chart.name


@pytest.mark.slow
def test_a_report_takes_a_width_formats_and_a_style():
    result_directory = FIXTURES / "format-2" / "ranges"
    report(result_directory, out="print", width=3.4, formats="PDF, svg", style="ggplot")
    pdf, svg = (Path(f"print/figures/miss-against-range.{s}").read_bytes() for s in ("pdf", "svg"))
    assert (b"/Type3" in pdf, b"/CIDFontType2" in pdf) == (False, True)
    assert b'width="244.8pt"' in svg
    assert b"#e5e5e5" in svg  # The style's grey panel.
    assert not list(Path("print/figures").glob("*.png"))
    for invalid_options, cause in [
        ({"width": 1}, "2.5 to 30"),
        ({"formats": "gif"}, "png"),
        ({"style": "x"}, "ggplot"),
    ]:
        with pytest.raises(InputError, match=cause):
            report(result_directory, out="never", **invalid_options)
    assert not Path("never").exists()


def test_a_figure_goes_on_the_users_axes_and_a_table_into_a_frame():
    result, figure = load_result(FIXTURES / "format-2" / "ranges"), Figure()
    left, right = figure.subplots(1, 2)
    assert result.plot(ax=right) is figure
    assert (left.has_data(), right.get_ylabel()) == (False, "mean miss (m)")
    tuned = result.frame().set_index("filter").loc[result.name]
    assert (tuned["max_km"], tuned["low_max_km"]) == (result.max_km, result.max_ci_km[0])


def test_sweep_axis_label_is_the_formatted_setting_name():
    result = sweep("ranges", load_small_config(scan__step_km=10), {"target.speed_mps": [200, 250]})
    assert result.plot().axes[0].get_xlabel() == "target speed (m/s)"
    assert format_setting_name("route.legs.1.heading_deg") == "second leg's heading (°)"


def test_latex_has_a_label_aligns_decimals_and_uses_longtable():
    short = format_latex_table(Table("gains", "", [{"x": ExactNumber(1.1355)}, {"x": -12.5}]), "")
    assert r"\label{tab:gains}" in short
    cells = re.findall(r"(\S+)\\rlap\{(.*?)\}\\hphantom\{\.1355\}", short)
    assert cells == [("1", ".1355"), (r"\(-\)12", ".5")]
    assert r"\begin{longtable}" in format_latex_table(Table("t", "", [{"x": 1}] * 50), "")


def test_wide_latex_table_is_split_and_repeats_its_key_columns():
    names = [f"{k} a heading of thirty letters" for k in range(8)]
    rows = [{"case": "a", "repeat": k} | dict.fromkeys(names, 1) for k in range(2)]
    text = format_latex_table(Table("t", "", rows), "")
    headings = [line.removesuffix(r" \\") for line in text.splitlines() if "case" in line]
    assert headings == [" & ".join(["case", "repeat", *names[k : k + 4]]) for k in (0, 4)]
    assert text.count(r"\label") == 1


def test_a_latex_table_with_no_rows_keeps_its_caption():
    assert r"\caption{Nothing yet (id 1)}" in format_latex_table(
        Table("t", "Nothing yet", []), "id 1"
    )


def test_a_csv_that_is_not_ascii_is_marked_as_utf_8_for_excel(stub_rendering):
    tables = [Table("greek", "", [{"name": "σ_r"}]), Table("plain", "", [{"name": "r"}])]
    Page("", [], tables, [Chart("greek", "", {"σ_r": [1]}, print)]).write(Path("out"))
    assert Path("out/tables/greek.csv").read_bytes() == b"\xef\xbb\xbfname\r\n\xcf\x83_r\r\n"
    assert Path("out/figures/greek.csv").read_bytes() == b"\xef\xbb\xbf\xcf\x83_r\r\n1\r\n"
    assert Path("out/tables/plain.csv").read_bytes() == b"name\r\nr\r\n"


@pytest.mark.parametrize(("version", "word"), [(1, "without"), (2, "with")])
def test_stored_bound_states_whether_it_includes_process_noise(version, word):
    shutil.copytree(FIXTURES / f"format-{version}" / "track", "old")
    stored = json.loads(Path("old/result.json").read_bytes())
    stored["config"]["tracker"]["process_noise"] = 1.0
    Path("old/result.json").write_text(json.dumps(stored), encoding="utf-8")
    assert f"can reach {word} this process noise" in str(load_result("old"))


def test_latex_labels_differ_between_studies_and_latin_1_stays_printable():
    table = Table("gains", "", [{"name": "Ðþé"}])
    first, second = (format_latex_table(table, f"id {id}") for id in ("a", "b"))
    labels = [re.search(r"\\label\{tab:gains-\w+\}", text)[0] for text in (first, second)]
    assert labels[0] != labels[1]
    assert r"\UseTextSymbol{T1}{\DH}\UseTextSymbol{T1}{\th}é" in first


def test_a_grey_style_leaves_no_colour_and_no_black_grid():
    charts = {c.name: c for c in load_result(FIXTURES / "format-2" / "reproduce").page().charts}
    for name in ("figure-05", "figure-09", "figure-12"):
        image = imread(
            io.BytesIO(render_chart(charts[name], "", FigureOptions(style="grayscale"))["png"])
        )
        assert np.ptp(image[..., :3], axis=2).max() < 0.01, name
    (axes,) = draw_chart(charts["figure-09"], FigureOptions(style="grayscale")).axes
    assert axes.get_xgridlines()[0].get_color()[:3] == pytest.approx([0.9] * 3)
    assert axes.lines[0].get_color() != axes.lines[1].get_color()


def test_the_trade_draws_no_line_that_never_enters_the_ring_against_exposure():
    turns = {"route.legs.0.duration_s": [90, 30], "route.legs.1.heading_deg": [0, 60, 180]}
    result = sweep("track", load_config("lesson-dogleg"), turns)
    along, trade = result.plot("trade").axes
    assert [list(line.get_xdata()) for line in along.lines] == [[30, 90]] * 3
    assert [list(line.get_xdata()) for line in trade.lines] == [[191, 143]]
