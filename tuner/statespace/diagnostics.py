"""Residual diagnostics: whether a filter's standardized innovations are white N(0, 1).

A fit makes their variance 1 by construction, so whiteness, mean and kurtosis are tested too. A test
fails only if its effect is both significant and material, since a long enough series rejects any
model.
"""

import math
from collections.abc import Sequence
from string import Formatter
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.runtime.formatting import join_with_and
from tuner.runtime.records import FloatOrNan, Record
from tuner.statespace.anomalies import Anomaly
from tuner.statespace.hypothesis_tests import (
    LAGS,
    compute_autocorrelations,
    compute_kurtosis_p_value,
    compute_nis_p_value,
    compute_normal_p_value,
    find_periodogram_peak,
    run_cross_correlation_tests,
    run_ljung_box_test,
)
from tuner.statistics.confidence_intervals import format_number

Test = Literal["size", "whiteness", "bias", "tails", "correlation"]
WhitenessTest = Literal["Ljung-Box", "periodogram"]

# The standard names of the statistical tests of each property.
TEST_NAMES: dict[Test, tuple[str, ...]] = {
    "size": ("NIS",),
    "whiteness": get_args(WhitenessTest),
    "bias": ("mean",),
    "tails": ("kurtosis",),
    "correlation": ("cross-correlation",),
}

FAMILYWISE_ERROR_RATE = 0.01  # For all the tests on all the channels together.
MIN_MEASUREMENT_COUNT = 20  # With fewer, a channel has only the NIS test.
MIN_NIS_ERROR, MIN_BIAS, MIN_KURTOSIS = 0.05, 0.05, 3.3  # The smallest effects that fail a test.
WORST_STEP_COUNT = 3


class Outlier(Record):
    """A measurement, with its innovation in standard deviations. Steps count from 0."""

    step: int
    channel: str
    innovation: FloatOrNan
    probability: FloatOrNan = math.nan  # Of being an outlier, if the filter is robust.
    recording: int | None = None

    def __str__(self) -> str:
        return f"{self.step}" + (
            "" if self.recording is None else f" of recording {self.recording}"
        )


class ChannelDiagnostics(Record):
    """The statistics of one channel's standardized innovations.

    Under the model, `nis` (their mean square) is 1, `bias` (their mean) and `autocorrelation` (at
    lag 1) are 0, and `kurtosis` is 3. `period` is that of a cycle in them, in steps. `correlation`
    is the strongest with an earlier channel, beyond what the filter expects.

    `ljung_box` is that test's statistic, and `peak_autocorrelation` the largest in magnitude, at
    `peak_lag`. `failed` has the properties that fail, and `failed_tests` their tests' names. If
    the kurtosis test fails, `worst_steps` has the largest innovations.
    """

    name: str
    readings: int
    nis: FloatOrNan = math.nan
    bias: FloatOrNan = math.nan
    autocorrelation: FloatOrNan = math.nan
    kurtosis: FloatOrNan = math.nan
    correlation: FloatOrNan = math.nan
    period: FloatOrNan = math.nan
    ljung_box: FloatOrNan = math.nan
    peak_lag: int | None = None
    peak_autocorrelation: FloatOrNan = math.nan
    failed: list[Test] = []
    whiteness_failures: list[WhitenessTest] = []
    worst_steps: list[Outlier] = []

    @property
    def failed_tests(self) -> list[str]:
        """The standard names of the tests that failed."""
        names = TEST_NAMES | {"whiteness": tuple(self.whiteness_failures) or ("whiteness",)}
        return [name for test in self.failed for name in names[test]]


class Diagnostics(Record):
    """The tests of a filter's innovations. A consistent filter passes all with probability 0.99.

    `findings` has a sentence for each kind of failure, with its channels and its likely cause.
    A robust filter's tests are of its inliers, and `outliers` has up to 1,000 of the rest.
    """

    channels: list[ChannelDiagnostics]
    nis: FloatOrNan
    findings: list[str]
    fitted: bool = False  # Whether the filter had the maximum-likelihood values.
    anomalies: list[Anomaly] = []  # In the measurements themselves.
    outliers: list[Outlier] = []
    outlier_count: int | None = None  # None unless the filter is robust.

    @property
    def consistent(self) -> bool:
        """Whether every channel passed every test."""
        return not self.failed

    @property
    def failed(self) -> list[Test]:
        """The tests that any channel failed."""
        return [test for test in get_args(Test) if any(test in c.failed for c in self.channels)]

    @property
    def failed_tests(self) -> list[str]:
        """The standard names of the tests that any channel failed."""
        return list(dict.fromkeys(name for c in self.channels for name in c.failed_tests))

    @property
    def conclusion(self) -> str:
        """The anomalies and the `test_summary`, as sentences."""
        return " ".join([*map(str, self.anomalies), self.test_summary])

    @property
    def test_summary(self) -> str:
        """The outcome of the tests, as sentences."""
        if self.failed:
            return " ".join(self.findings)
        if min(channel.readings for channel in self.channels) < MIN_MEASUREMENT_COUNT:
            return (
                f"The innovations fail no test, but a channel with under {MIN_MEASUREMENT_COUNT} "
                "measurements has only the NIS test."
            )
        tests = [test for test in get_args(Test) if test != "correlation" or len(self.channels) > 1]
        names = (name for test in tests for name in TEST_NAMES[test])
        return f"The innovations pass the {join_with_and(names)} tests."


class DiagnosticContext(NamedTuple):
    """What is known of a filter besides its innovations, for naming a failure's likely cause."""

    is_fitted: bool = False  # Whether its noise was fitted to this data.
    constrained_covariances: Sequence[str] = ()  # Those whose correlations were not fitted.
    can_be_robust: bool = False  # Whether it is kftune's own filter, without `robust`.
    segments: Sequence[tuple[int, int | None]] = (
        (0, None),
    )  # Each recording's first row, and index.


def compute_diagnostics(
    standardized: FloatArray,
    decorrelated: FloatArray | None = None,
    names: Sequence[str] | None = None,
    context: DiagnosticContext | None = None,
) -> Diagnostics:
    """Test standardized innovations, as [step, channel] with NaN where there is none.

    `decorrelated` has the same, each conditioned on the channels before it.
    """
    decorrelated = standardized if decorrelated is None else decorrelated
    context, channel_count = context or DiagnosticContext(), standardized.shape[1]
    significance = FAMILYWISE_ERROR_RATE / (5 * channel_count - 1)
    correlations = run_cross_correlation_tests(decorrelated, significance)
    channels = [
        _diagnose_channel(name, standardized[:, j].copy(), significance, *correlations[j], context)
        for j, name in enumerate(names or generate_channel_names(channel_count))
    ]
    values = decorrelated[~np.isnan(decorrelated)]
    nis = float(values @ values) / len(values) if len(values) else math.nan
    findings = _describe_failures(channels, context)
    return Diagnostics(channels=channels, nis=nis, findings=findings, fitted=context.is_fitted)


def generate_channel_names(count: int) -> list[str]:
    """Return the default names of `count` channels."""
    return [f"channel {j}" for j in range(count)]


def _diagnose_channel(
    name: str,
    series: FloatArray,
    significance: float,
    correlation: float,
    is_correlated: bool,
    context: DiagnosticContext,
) -> ChannelDiagnostics:
    is_missing = np.isnan(series)
    values = series[~is_missing].clip(-1e70, 1e70)  # Their fourth powers must not overflow.
    if not (count := len(values)):
        return ChannelDiagnostics(name=name, readings=0)
    nis, bias = float(values @ values) / count, float(values.mean())
    p_value = compute_nis_p_value(nis * count, count)
    fails_nis = min(p_value, 1 - p_value) < significance / 2 and abs(nis - 1) > MIN_NIS_ERROR
    centered = values - bias
    std = math.sqrt(centered @ centered / count)
    if count < MIN_MEASUREMENT_COUNT or not std:
        failed: list[Test] = ["size"] if fails_nis else []
        return ChannelDiagnostics(name=name, readings=count, nis=nis, bias=bias, failed=failed)
    centered /= std
    squares, autocorrelations = centered**2, compute_autocorrelations(centered, LAGS)
    kurtosis = float(squares @ squares) / count
    zero_filled = np.zeros(len(series))
    zero_filled[~is_missing] = centered
    has_peak, period = find_periodogram_peak(zero_filled, count, significance)
    ljung_box, is_autocorrelated = run_ljung_box_test(autocorrelations, count, significance / 3)
    whiteness: dict[WhitenessTest, bool] = {"Ljung-Box": is_autocorrelated, "periodogram": has_peak}
    peak_index = int(np.abs(autocorrelations).argmax())
    is_biased = compute_normal_p_value(bias / std * math.sqrt(count)) < significance
    fails: dict[Test, bool] = {
        "size": fails_nis,
        "whiteness": any(whiteness.values()),
        "bias": is_biased and abs(bias) > MIN_BIAS * std,
        "tails": kurtosis > MIN_KURTOSIS
        and compute_kurtosis_p_value(kurtosis, count) < significance,
        "correlation": is_correlated,
    }
    return ChannelDiagnostics(
        name=name,
        readings=count,
        nis=nis,
        bias=bias,
        autocorrelation=autocorrelations[0],
        kurtosis=kurtosis,
        correlation=correlation,
        period=period,
        ljung_box=ljung_box,
        peak_lag=peak_index + 1,
        peak_autocorrelation=autocorrelations[peak_index],
        whiteness_failures=[test for test, has_failed in whiteness.items() if has_failed],
        worst_steps=_find_worst_steps(name, series, context) if fails["tails"] else [],
        failed=[test for test, has_failed in fails.items() if has_failed],
    )


def _find_worst_steps(name: str, series: FloatArray, context: DiagnosticContext) -> list[Outlier]:
    magnitudes = np.fmax(np.abs(series), 0)
    rows = np.argpartition(magnitudes, -WORST_STEP_COUNT)[-WORST_STEP_COUNT:].tolist()
    outliers = []
    for row in sorted(rows, key=lambda row: -magnitudes[row]):
        first, recording = [segment for segment in context.segments if segment[0] <= row][-1]
        outliers.append(
            Outlier(step=row - first, channel=name, innovation=series[row], recording=recording)
        )
    return outliers


class _Finding(NamedTuple):
    """The parts of a failure's sentence. Channels with equal findings share a sentence."""

    symptom: str
    evidence: str  # A template of the names of `ChannelDiagnostics` fields.
    cause: str
    names_worst_steps: bool = False


def _describe_failures(channels: list[ChannelDiagnostics], context: DiagnosticContext) -> list[str]:
    groups: dict[_Finding, list[ChannelDiagnostics]] = {}
    for test in get_args(Test):
        for channel in channels:
            # Strong autocorrelation shifts the sample mean by chance, so that needs no other cause.
            is_explained = "whiteness" in channel.failed and channel.autocorrelation > 0.5
            if test in channel.failed and not (test == "bias" and is_explained):
                groups.setdefault(_describe_failure(channel, test, context), []).append(channel)
    sentences = []
    for finding, group in groups.items():
        subject = f" of {join_with_and(channel.name for channel in group)}"
        if len(group) == len(channels) != 2:
            subject = f" of all {len(group)} channels" if len(group) > 1 else ""
        fields = (name for _, name, _, _ in Formatter().parse(finding.evidence) if name)
        ranges = {name: _format_range([getattr(c, name) for c in group]) for name in fields}
        evidence = finding.evidence.format_map(ranges)
        if finding.names_worst_steps:
            worst = [outlier for channel in group for outlier in channel.worst_steps]
            worst.sort(key=lambda outlier: -abs(outlier.innovation))
            steps = list(dict.fromkeys(map(str, worst)))[:WORST_STEP_COUNT]
            evidence += f"; the largest are at steps {join_with_and(steps)}"
        sentences.append(
            f"The innovations{subject} {finding.symptom} ({evidence}): {finding.cause}."
        )
    return sentences


def _format_range(values: list[Any]) -> str:
    return " to ".join(dict.fromkeys(format_number(value) for value in (min(values), max(values))))


def _describe_failure(
    channel: ChannelDiagnostics, test: Test, context: DiagnosticContext
) -> _Finding:
    """The innovations do not reveal the model's states or bounds, so no cause names one."""
    match test:
        case "size":
            size, noise = ("larger", "small") if channel.nis > 1 else ("smaller", "large")
            cause = f"Q or R is too {noise}"
            if context.is_fitted:
                cause = "fitting the tuned parameters did not correct this"
            return _Finding(f"are {size} than the filter expects", "NIS {nis}, expected 1", cause)
        case "bias":
            cause = "likely a steady drift, an offset or an input that the model lacks"
            return _Finding("are biased", "mean {bias} sigma, expected 0", cause)
        case "tails":
            cause = "likely outliers, or a noise variance that changes over time"
            cause += ". Try robust=True" if context.can_be_robust else ""
            return _Finding("have heavy tails", "kurtosis {kurtosis}, expected 3", cause, True)
        case "correlation":
            cause = "likely noise or motion that they share"
            if names := context.constrained_covariances:
                cause += f'. Try {" or ".join(names)} as a Covariance with form="full"'
            evidence = "cross-correlation {correlation} beyond what the filter expects"
            return _Finding("are correlated with an earlier channel's", evidence, cause)
        case "whiteness":
            return _Finding(
                "are not white", *_describe_whiteness_failure(channel, context.is_fitted)
            )


def _describe_whiteness_failure(channel: ChannelDiagnostics, is_fitted: bool) -> tuple[str, str]:
    """Return the evidence and the likely cause."""
    if not math.isnan(channel.period):
        return (
            "periodogram: they repeat every {period} steps",
            "likely a cycle that the model lacks",
        )
    cause = "the model lacks some dynamics, or the measurement noise is correlated in time"
    if "Ljung-Box" not in channel.whiteness_failures:
        return "periodogram: a significant peak, with no clear period", f"likely {cause}"
    if not is_fitted and abs(channel.autocorrelation) * math.sqrt(channel.readings) > 2:
        if channel.autocorrelation > 0:
            cause = f"Q is too small against R, or {cause}"
        else:
            cause = "Q is too large against R, so that the filter follows the noise"
    return "Ljung-Box: autocorrelation {peak_autocorrelation} at lag {peak_lag}", f"likely {cause}"
