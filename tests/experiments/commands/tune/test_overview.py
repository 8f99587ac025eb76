"""The order and content of the `tune` report's overview, in text, the terminal and HTML."""

import re

import numpy as np
import pytest

from experiments.commands.tune import estimate_tables, repeat_tables
from experiments.terminal import print_page
from experiments.views.table import Table
from kftune import Covariance, Parameter, load_result
from tests.support.figure_inspection import index_by_name
from tests.support.helpers import FIXTURES
from tests.support.synthetic_results import make_search, make_trial, make_tune_result
from tuner.space.search_space import SearchSpace
from tuner.statespace.anomalies import Anomaly
from tuner.statespace.diagnostics import ChannelDiagnostics, Diagnostics, Outlier

ANGLE = Anomaly(kind="angle", channel="<yaw>", count=3, total=500, steps=(4, 5), period=360)
STATISTICS = {"nis": 1, "bias": 0, "ljung_box": 20, "peak_autocorrelation": 0.01, "kurtosis": 3}


def make_channel(name, **fields):
    return ChannelDiagnostics(name=name, readings=500, **STATISTICS | fields)


def make_diagnostics(*channels, **fields):
    return Diagnostics(channels=list(channels), nis=1, **{"findings": []} | fields)


def make_covariance_result(covariance, **fields):
    ranges = {"Q": Covariance(np.eye(len(covariance)), form="full")}
    searches = [make_search((SearchSpace(ranges).baseline + 0.1).tolist())]
    return make_tune_result(
        ranges=ranges, parameters={"Q": covariance}, searches=searches, **fields
    )


def make_autoregressive_covariance(size):
    """Return a covariance with standard deviations 1, 2, ... and correlations (-0.5)^|i - j|."""
    indices = np.arange(size)
    return (-0.5) ** np.abs(indices[:, None] - indices) * np.outer(indices + 1, indices + 1)


def get_overview_table(result, name):
    items = [item for block in result.page().overview for item in block.items]
    return index_by_name([item for item in items if isinstance(item, Table)])[name]


def render_html(page):
    return page.as_html([b""] * len(page.charts), is_document=True)


def test_every_format_has_warnings_then_estimates_gain_and_tests(capsys):
    channel = make_channel("a", failed=["tails"], kurtosis=9)
    diagnostics = make_diagnostics(channel, anomalies=[ANGLE], findings=["A finding."])
    result = make_tune_result(diagnostics=diagnostics, notes=["A note."])
    print_page(result.page())
    html = render_html(result.page())
    phrases = ["likely an angle", "tuned parameters", "Gain on", "Tests of", "A finding", "A note"]
    for text in (str(result), capsys.readouterr().out, html):
        assert re.findall("|".join(phrases), text) == phrases
    assert "<yaw>" not in html


def test_factors_are_tabulated_once_and_precede_the_gain_and_the_first_figure():
    page = load_result(FIXTURES / "format-2" / "tune").page()
    html = render_html(page)
    assert re.findall(r' id="([\w-]+)"', html)[:4] == [
        "tuned-factors",
        "validation",
        "convergence",
        "factors",
    ]
    assert "los_rate_first" not in html
    assert "parameters" in index_by_name(page.tables)
    assert html.count("<img") == len(page.charts)


def test_diagonal_matrix_is_listed_by_its_diagonal_with_intervals():
    variances = np.diag(np.arange(1.0, 14))
    result = make_covariance_result(variances, parameter_ci={"Q": (variances / 2, variances * 2)})
    rows = get_overview_table(result, "parameters").as_text()[1:]
    assert [row[0] for row in rows] == [f"Q[{index},{index}]" for index in range(13)]
    assert rows[3] == ["Q[3,3]", "4 (2 to 8)", "1"]


def test_search_range_is_displayed_unless_the_value_has_a_confidence_interval():
    ranges = {"x": Parameter(0.01, 1e9, baseline=0.5, log=True)}
    searched = get_overview_table(make_tune_result(ranges=ranges), "parameters")
    assert searched.as_text()[1] == ["x", "0.25", "0.5", "0.01 to 1e+09, log"]
    fitted = make_tune_result(ranges=ranges, parameter_ci={"x": (0.1, 0.6)})
    assert get_overview_table(fitted, "parameters").as_text()[1:] == [
        ["x", "0.25 (0.1 to 0.6)", "0.5"]
    ]


def test_small_full_matrix_lists_every_entry():
    result = make_covariance_result(make_autoregressive_covariance(2))
    (table,) = estimate_tables.build_estimate_tables(result, str)
    assert [(row["parameter"], row["tuned"]) for row in table.rows] == [
        ("Q[0,0]", 1),
        ("Q[0,1]", -1),
        ("Q[1,1]", 4),
    ]


def test_large_full_matrix_is_displayed_as_variances_and_correlations():
    result = make_covariance_result(make_autoregressive_covariance(13))
    variances, correlations = estimate_tables.build_estimate_tables(result, str)
    assert [row["tuned"] for row in variances.rows] == [std**2 for std in range(1, 14)]
    assert correlations.rows[1] == {"row": 2, "0": 0.25, "1": -0.5}
    assert len(correlations.rows) == 12
    assert len(result.frame("parameters")) == 13 * 14 / 2
    assert max(map(len, str(result).splitlines())) < 130


def test_very_large_full_matrix_lists_its_largest_correlations():
    covariance = make_autoregressive_covariance(20)
    covariance[2, 7] = covariance[7, 2] = -0.9 * 3 * 8
    table = get_overview_table(make_covariance_result(covariance), "Q-correlations")
    assert table.rows[0] == {"entry": "Q[2,7]", "correlation": -0.9}
    assert [row["correlation"] for row in table.rows[1:]] == [-0.5] * 9


def test_text_states_how_many_rows_it_omits():
    assert "... and 10 more, in frame('parameters')" in str(make_covariance_result(np.eye(70)))


def test_each_test_has_one_row_for_all_channels():
    periodic = {"whiteness_failures": ["periodogram"], "period": 12, "correlation": 0.02}
    tuned = make_diagnostics(
        make_channel("a", failed=["tails"], kurtosis=5),
        make_channel("b", failed=["whiteness", "tails"], kurtosis=40, **periodic),
    )
    baseline = make_diagnostics(make_channel("a", nis=7), make_channel("b", nis=9))
    result = make_tune_result(diagnostics=tuned, baseline_diagnostics=baseline)
    columns = get_overview_table(result, "tests").as_columns()
    assert list(zip(columns["test"], columns["result"], columns["tuned"], strict=True)) == [
        ("NIS", "pass", "1"),
        ("Ljung-Box", "pass", "0.01"),
        ("periodogram", "fail: b", "12"),
        ("mean", "pass", "0"),
        ("kurtosis", "fail: all channels", "5 to 40"),
        ("cross-correlation", "pass", "0.02"),
    ]
    assert columns["baseline"][0] == "7 to 9"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"readings": 9, "bias": 0.1}, {"NIS": "pass"}),
        (
            {"readings": 500, "bias": 0, "kurtosis": 3, "failed": ["whiteness"]},
            {"NIS": "pass", "whiteness": "fail", "mean": "pass", "kurtosis": "pass"},
        ),
        (
            {"readings": 500, "bias": 0, "kurtosis": 3, "autocorrelation": 0},
            {"NIS": "pass", "whiteness": "pass", "mean": "pass", "kurtosis": "pass"},
        ),
    ],
    ids=["short series", "format 3, failed", "format 3, passed"],
)
def test_only_tests_that_were_run_are_listed(fields, expected):
    diagnostics = make_diagnostics(ChannelDiagnostics(name="a", nis=1, **fields))
    table = get_overview_table(make_tune_result(diagnostics=diagnostics), "tests")
    assert {row["test"]: row["result"] for row in table.rows} == expected


def test_largest_outliers_are_displayed_and_all_are_exported():
    outliers = [
        Outlier(step=step, channel="a", innovation=(-1) ** step * (5 + step), probability=1)
        for step in range(12)
    ]
    diagnostics = make_diagnostics(make_channel("a"), outliers=outliers, outlier_count=12)
    result = make_tune_result(diagnostics=diagnostics)
    assert get_overview_table(result, "outliers").as_columns()["step"] == list(range(11, 1, -1))
    assert list(result.frame("outliers")["step"]) == list(range(12))
    assert "finds 12 outliers" in str(result)
    assert "outlier" not in str(make_tune_result(diagnostics=make_diagnostics(make_channel("a"))))


def test_search_table_moves_many_parameter_columns_to_the_csv():
    trials = [make_trial(parameters=dict.fromkeys("abcde", 0.5), repeat=k) for k in range(2)]
    _, searches = repeat_tables.build_tables(trials, "")
    assert "parameters.e" in searches.as_columns()
    assert "parameters.e" not in searches.columns
