"""Checkpoint keys, and the resumption of a group of searches."""

import math
from dataclasses import replace

import pytest

from experiments.storage.checkpoint import Checkpoint
from tests.support.helpers import StubObjective
from tuner.methods import METHODS
from tuner.methods.settings import GeneticSettings
from tuner.runtime.parallel.workers import Workers
from tuner.study.budget import Budget
from tuner.study.context import StudyContext
from tuner.study.search import SearchPlan
from tuner.study.stages import Phase, SearchStage, run_searches


@pytest.mark.parametrize(
    ("changes", "is_resumed"),
    [
        ({"label": "Another label"}, True),
        ({"phase": Phase.NOISY_RETRY}, False),
        ({"index": 1}, False),
        ({"is_control": True}, False),
        ({"objective_id": "other"}, False),
    ],
)
def test_checkpoint_keys_depend_on_every_field_except_the_label(changes, is_resumed):
    objective, stage = StubObjective(lambda x, *_: x), SearchStage("Searching")
    plan = SearchPlan(objective, GeneticSettings(), "ga", METHODS["ga"], Budget(math.inf, 0, 2))
    context = StudyContext(Workers(), Checkpoint())
    (first,) = run_searches(context, stage, [plan])
    objective.call_log.clear()
    (second,) = run_searches(context, replace(stage, **changes), [plan])
    assert second.generations == first.generations
    assert (not objective.call_log) == is_resumed
