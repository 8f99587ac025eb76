"""The tests of a filter's innovations: quiet when it is right, and naming the cause when not."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.stattools import acf

from engagement.bearings import track
from engagement.bearings.parameters import MAX_BEARINGS
from kftune import track_bearings
from tests.support.linear_models import drop_measurements
from tuner.runtime.errors import InputError
from tuner.statespace.diagnostics import (
    DiagnosticContext,
    compute_diagnostics,
)
from tuner.statespace.hypothesis_tests import compute_autocorrelations, compute_kurtosis_p_value

WHITE = np.random.default_rng(0).standard_normal((1000, 2))
STEPS = np.arange(1000)


def test_consistent_filters_pass():
    rng = np.random.default_rng(1)
    series = (drop_measurements(rng.standard_normal((1000, 2)), 0.1, k) for k in range(500))
    assert sum(compute_diagnostics(values).consistent for values in series) >= 490


def test_the_statistics_are_the_textbook_ones():
    values = np.random.default_rng(2).standard_t(12, 400)
    channel = compute_diagnostics(values[:, None]).channels[0]
    assert compute_autocorrelations(values) == pytest.approx(acf(values, nlags=20)[1:])
    assert channel.kurtosis == pytest.approx(stats.kurtosis(values, fisher=False))
    assert (channel.nis, channel.bias) == pytest.approx((np.mean(values**2), values.mean()))
    assert channel.ljung_box == pytest.approx(acorr_ljungbox(values, [20])["lb_stat"].item())
    expected = stats.kurtosistest(values, alternative="greater").pvalue
    assert compute_kurtosis_p_value(channel.kurtosis, 400) == pytest.approx(expected)


def standardize(values):
    return values / values.std()


@pytest.mark.parametrize(
    ("second", "test", "cause"),
    [
        (1.3 * WHITE[:, 1], "size", "larger than the filter expects (NIS 1.63"),
        (0.7 * WHITE[:, 1], "size", "Q or R is too large"),
        (WHITE[:, 1] + 0.25, "bias", "drift"),
        (standardize(WHITE[:, 1] * np.where(STEPS % 20, 1, 5)), "tails", "outliers"),
        (
            standardize(WHITE[:, 1] + 0.4 * np.sin(STEPS * np.pi / 25)),
            "whiteness",
            "every 50 steps",
        ),
        (
            standardize(lfilter([1], [1, -0.4], WHITE[:, 1])),
            "whiteness",
            "Q is too small against R",
        ),
        (
            standardize(lfilter([1, -0.4], [1], WHITE[:, 1])),
            "whiteness",
            "Q is too large against R",
        ),
        (WHITE @ [0.6, 0.8], "correlation", "that they share"),
    ],
)
def test_each_fault_is_named_with_its_channel(second, test, cause):
    result = compute_diagnostics(np.column_stack([WHITE[:, 0], second]), names=["east", "north"])
    assert [channel.failed for channel in result.channels] == [[], [test]]
    assert not result.consistent
    assert result.conclusion.startswith("The innovations of north ")
    assert cause in result.conclusion


def test_an_immaterial_effect_passes_on_a_long_series():
    values = 1.01 * np.random.default_rng(3).standard_normal((400_000, 1)) + 0.02
    assert compute_diagnostics(values).consistent


def test_a_pass_names_the_tests_that_were_made():
    assert compute_diagnostics(WHITE[:, :1]).conclusion.endswith(
        "NIS, Ljung-Box, periodogram, mean and kurtosis tests."
    )
    assert compute_diagnostics(WHITE).conclusion.endswith("kurtosis and cross-correlation tests.")


def test_a_short_series_says_what_was_not_tested():
    assert "only the NIS test" in compute_diagnostics(WHITE[:10]).conclusion
    assert compute_diagnostics(np.full((30, 1), math.nan)).channels[0].readings == 0


def test_the_bearings_tracker_has_the_same_tests():
    prior = {"mean": [30, 0], "covariance": np.eye(2), "sigma_deg": 1}
    observer, noise = np.zeros((1000, 2)), WHITE[:, 0]
    assert track(STEPS, observer, noise, **prior).diagnostics.consistent
    swaying = track(STEPS, observer, 0.8 * noise + 0.8 * np.sin(STEPS / 5), **prior)
    assert swaying.consistent
    assert swaying.diagnostics.channels[0].period == pytest.approx(10 * math.pi, rel=0.02)


def test_too_many_bearings_are_refused():
    many = np.zeros(MAX_BEARINGS + 1)
    prior = {"mean": [30, 0], "covariance": np.eye(2), "sigma_deg": 1}
    with pytest.raises(InputError, match="100,001 bearings, and the limit is 100,000"):
        track_bearings(many, np.zeros((len(many), 2)), many, **prior)


def test_autocorrelated_innovations_are_not_also_reported_as_biased():
    wandering = standardize(lfilter([1], [1, -0.9], WHITE[:, 0])) + 0.3
    result = compute_diagnostics(wandering[:, None] / np.sqrt(np.mean(wandering**2)))
    assert (result.failed, len(result.findings)) == (["whiteness", "bias"], 1)


def test_finding_quotes_the_lag_that_fails():
    values = standardize(lfilter([1, 0, 0.3, 0.15], [1], WHITE[:, 0]))
    result = compute_diagnostics(values[:, None], context=DiagnosticContext(is_fitted=True))
    (channel,) = result.channels
    assert (channel.peak_lag, channel.failed_tests[0]) == (2, "Ljung-Box")
    assert channel.peak_autocorrelation == pytest.approx(acf(values)[2])
    assert "at lag 2" in result.conclusion and "velocity" not in result.conclusion


def test_channels_share_one_finding():
    values = np.random.default_rng(4).standard_normal((1000, 4)) * [2, 1, 3, 0.5]
    result = compute_diagnostics(
        values, names=list("abcd"), context=DiagnosticContext(is_fitted=True)
    )
    low, high = (f"{result.channels[index].nis:.3g}" for index in (0, 2))
    larger, smaller = result.findings
    assert larger.startswith("The innovations of a and c are larger")
    assert f"(NIS {low} to {high}, expected 1)" in larger
    assert smaller.startswith("The innovations of d are smaller")
    assert "bound" not in result.conclusion
    assert result.failed_tests == ["NIS"]


def test_consistency_follows_the_failed_tests():
    assert not compute_diagnostics(2 * WHITE).model_copy(update={"findings": []}).consistent
