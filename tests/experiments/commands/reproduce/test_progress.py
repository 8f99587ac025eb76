"""Progress over all stages of a reproduction."""

import pytest

from experiments.commands.reproduce.progress import OVERALL_STAGE, OverallProgress
from kftune import reproduce


def test_stages_are_weighted_by_cost():
    updates = []
    progress = OverallProgress(lambda *update: updates.append(update), [1, 3])
    for update in [("first", 0, ""), ("first", 0.5, "best cost 2"), ("second", 0.5, "")]:
        progress(*update)
    assert updates == [
        (OVERALL_STAGE, 0, "first: 0%"),
        (OVERALL_STAGE, 0.125, "first: 50%, best cost 2"),
        (OVERALL_STAGE, 0.625, "second: 50%"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("part", ["table1", "all"])
def test_fraction_rises_from_zero_to_one_over_fits_and_variants(part):
    settings = {"reproduce.searches": 2, "reproduce.scans": 2, "reproduce.area_scans": 2}
    settings |= {"reproduce.variants": ["ga.bits=4"], "scan.step_km": 60, "simulation.runs": 2}
    settings |= {"ga.population": 4, "ga.generations": 1, "validation.runs": 200}
    updates = []
    reproduce(part, settings, jobs=1, progress=lambda *update: updates.append(update))
    fractions = [fraction for stage, fraction, _ in updates if stage == OVERALL_STAGE]
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert fractions[-2] < 1
