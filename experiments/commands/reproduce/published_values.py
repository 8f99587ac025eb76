"""Values published in the paper. They are used only for comparison."""

from typing import NamedTuple

from engagement.model.parameters import Law
from experiments.commands.common.factor_names import NamedFactors

RangeBand = tuple[float, float]

PEAK_SPEED_MPS = 1_100
FITTED_CLAIM_IDS = {"peak-speed", "pn-30-nf2-max/untuned", "dg-180-nf1-max/untuned"}
AREA_NOISE_FACTORS: dict[Law, tuple[float, ...]] = {"pn": (0, 1, 2, 4), "dg": (0, 1, 2)}
NOTABLE_HEADINGS_DEG = (30, 60)

# The paper does not quantify low, medium and long range. These bands are assumed.
LOW_KM = (1, 10)
DG_BANDS_KM: dict[str, RangeBand] = {"low": LOW_KM, "medium": (11, 70), "long": (71, 110)}
PN_LONG_KM = (25, 41)


class PublishedCase(NamedTuple):
    """The published results of one case. `max_km` and `min_km` are (untuned, tuned).

    The band fields map a claim's id to the ranges over which the miss is claimed to decrease: on
    average, at every range, or at a majority of the ranges.
    """

    max_km: tuple[float, float] | None
    min_km: tuple[float, float] | None
    mean_reduction_bands: dict[str, RangeBand]
    table1: NamedFactors | None = None
    table1_id: str = ""
    all_ranges_reduction_bands: dict[str, RangeBand] = {}
    majority_reduction_bands: dict[str, RangeBand] = {}
    best_generation: int | None = None


CASES = {
    "pn-30-nf2": PublishedCase(
        max_km=(40, 41),
        min_km=(5, 5),
        mean_reduction_bands={f"pn-30-nf2-min/miss-at-{km}km": (km, km) for km in (1, 2, 3)},
        majority_reduction_bands={"pn-30-nf2-max/miss-long": PN_LONG_KM},
    ),
    "pn-30-nf4": PublishedCase(
        max_km=(38, 40),
        min_km=(8, 5),
        mean_reduction_bands={},
        all_ranges_reduction_bands={"pn-30-nf4-min/miss-low": LOW_KM},
        best_generation=17,
    ),
    "dg-180-nf1": PublishedCase(
        max_km=(105, 108),
        min_km=(41, 7),
        mean_reduction_bands={},
        table1={
            "target_acceleration": (1.2, 0.929),
            "target_lead_angle": (1.1, 0.9806),
            "closing_velocity": (0.85, 0.8),
            "los_rate": (1.1355, 0.81),
        },
        table1_id="table1-nf1",
    ),
    "dg-180-nf2": PublishedCase(
        max_km=None,
        min_km=None,
        mean_reduction_bands={f"dg-180-nf2/{name}": band for name, band in DG_BANDS_KM.items()},
        table1={
            "target_acceleration": (0.8516, 0.84),
            "target_lead_angle": (1.084, 1.2),
            "closing_velocity": (1.09, 1.18),
            "los_rate": (1.161, 0.968),
        },
        table1_id="table1-nf2",
        best_generation=16,
    ),
}
TABLE1_CASES = [name for name, case in CASES.items() if case.table1]
TABLE1_CLAIMS = [CASES[name].table1_id for name in TABLE1_CASES]
