"""Commands' labels, early validation, and verification of stored results."""

from pathlib import Path

import numpy as np
import pytest

from engagement import bearings
from kftune import InputError, load_config, simulate, sweep, track, tune
from tests.support.helpers import QUADRATIC_PROBLEM, load_small_config
from tuner.methods import METHODS, Method


def register_method(monkeypatch, propose):
    monkeypatch.setitem(METHODS, "mine", Method("my method", propose))


def make_constant_method(fraction):
    def propose(context):
        while True:
            yield np.full((1, len(context.baseline)), fraction)

    return propose


@pytest.mark.usefixtures("stub_rendering")
def test_a_users_method_is_checked_against_a_stored_search_of_the_lesson(monkeypatch):
    settings = {"search.method": "mine", "search.final": False, "bearings.interval_s": 60}
    config = load_config("lesson-dogleg", settings | {"ga.generations": 2})
    register_method(monkeypatch, make_constant_method(0.25))
    assert [tune(config, out="mine").stored for _ in range(2)] == [False, True]
    register_method(monkeypatch, make_constant_method(0.75))
    with pytest.raises(InputError, match="the method mine proposes other candidates now"):
        tune(config, out="mine")


def test_sweep_with_insufficient_budget_creates_no_directory():
    with pytest.raises(InputError, match=r"search\.budget is 1,"):
        sweep(
            "tune",
            load_config(QUADRATIC_PROBLEM, {"search.budget": 1}),
            {"simulation.seed": [0]},
            out="out",
        )
    assert not Path("out").exists()


@pytest.mark.usefixtures("stub_rendering")
def test_a_stored_config_names_each_set_of_factors_that_it_needs():
    config = load_small_config("dg-180-nf2", simulation__runs=1)
    simulate(config, factors=["table1-nf1", "table1-nf2"], out="out")
    assert '"table1-nf1, table1-nf2"' in Path("out/config.toml").read_text(encoding="utf-8")


def test_a_tracks_progress_names_its_monte_carlo():
    events = []
    config = load_config("lesson-dogleg", {"simulation.runs": 2, "bearings.interval_s": 60})
    track(config, progress=lambda stage, fraction, _: events.append((stage, fraction)))
    assert events[-1] == ("Monte Carlo", 1)


def test_too_many_bearings_are_rejected_by_count():
    prior = {"mean": [30, 40], "covariance": np.eye(2), "sigma_deg": 1}
    expected_message = r"^bearings_deg has 100,001 bearings, and the limit is 100,000$"
    with pytest.raises(InputError, match=expected_message):
        bearings.track([1], [[0, 0]], np.zeros(100_001), **prior)
