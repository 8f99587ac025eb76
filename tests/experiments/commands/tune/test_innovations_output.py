"""What a fit's figure and summary show."""

import numpy as np
import pytest

from kftune import KalmanProblem, tune


@pytest.mark.parametrize(("step_count", "channel_count"), [(500, 2), (2400, 3)])
def test_figure_samples_every_alternating_sensor(step_count, channel_count):
    rng = np.random.default_rng(0)
    z = rng.normal(0, 0.5, (step_count, 1)).cumsum(0) + rng.normal(size=(step_count, channel_count))
    z[np.arange(step_count)[:, None] % channel_count != np.arange(channel_count)] = np.nan
    result = tune(KalmanProblem(z, F=1, H=np.ones((channel_count, 1)), Q=1, R=1))
    for trace in result.panel.traces:
        drawn = np.abs([value for value in trace.standardised if value is not None])
        assert len(drawn) >= 200
        assert np.mean(drawn > 1.96) < 0.1


def test_figure_states_omitted_channels_and_summary_prints_diagonals():
    z = np.random.default_rng(0).normal(size=(100, 6))
    result = tune(KalmanProblem(z, model="level", Q=1, R=1))
    assert "4 of 6 channels" in result.page().charts[0].caption
    assert "4 of 6 channels" in result.plot("innovations").axes[-2].texts[0].get_text()
    labels = [line.split()[0] for line in str(result).splitlines() if line.startswith("  Q[")]
    assert labels == [f"Q[{index},{index}]" for index in range(6)]


def test_summary_prints_the_measures():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 0.5, 300).cumsum()
    z = truth + rng.normal(0, 2, 300)
    result = tune(KalmanProblem(z, model="level", Q=1, R=1, truth=truth))
    for name in ("RMS error", "NEES"):
        baseline, tuned = result.measures[name]
        assert f"{name} {baseline:.4g} {tuned:.4g}" in " ".join(str(result).split())
