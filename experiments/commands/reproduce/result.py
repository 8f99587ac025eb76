"""The result of `reproduce`: the computed evidence and the ledger of claims."""

from collections import Counter
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import computed_field

from engagement.model.parameters import Law
from engagement.results import MissComparison
from experiments.commands.common.factor_names import NamedFactors
from experiments.commands.envelope.result import Envelope
from experiments.commands.result import Headline, Result
from experiments.commands.sweep.result import Cell
from experiments.commands.track.result import TrackResult
from experiments.commands.tune_factors.result import FactorTrial
from experiments.config.schema import ReproduceConfig
from experiments.views.page import Page
from tuner.methods.history import SearchState
from tuner.runtime.arrays import FloatArray
from tuner.runtime.records import FloatOrNan, Record
from tuner.statistics.confidence_intervals import Interval
lazy from experiments.commands.reproduce.report import build_page

LESSON_CLAIMS = ("fusion", "one-bearing", "stationary", "ghosts", "dogleg")

Verdict = Literal["reproduced", "fitted", "not reproduced", "underdetermined"]


class Claim(Record):
    """One row of the ledger. `printed` is the value that the source publishes, if any."""

    id: str
    quantity: str
    printed: float | None
    computed: FloatOrNan
    interval: tuple[FloatOrNan, FloatOrNan] | None
    verdict: Verdict
    note: str = ""
    off_grid: Interval | None = None  # The range gain at the kill-radius crossing.
    derived: float | None = None  # The difference of two published values.
    in_words: str = ""  # The source's qualitative statement, if it is more than a direction.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def direction_only(self) -> bool:
        """Whether the row tests only the sign of an effect, and not its magnitude."""
        return self.printed is None and not self.in_words

    @property
    def claim(self) -> str:
        """The id of the claim that this row belongs to."""
        return self.id.partition("/")[0]


class Finding(Record):
    """The verdict on one claim, combined from its rows."""

    id: str
    source: Literal["paper", "lesson"]
    verdict: Verdict | Literal["partly"]


def combine_verdicts(row_verdicts: list[Verdict]) -> Verdict | Literal["partly"]:
    """Combine the verdicts of a claim's rows. Fitted rows count only if there are no others."""
    tested = set(row_verdicts) - {"fitted"}
    if not tested:
        return "fitted"
    if "reproduced" in tested:
        return "reproduced" if len(tested) == 1 else "partly"
    return "not reproduced" if "not reproduced" in tested else "underdetermined"


class Scans(Record):
    """Independent scans of one case, as [scan, factor set], with untuned at index 0.

    Each tuned factor set has its own scan. Its index in that scan is 1, unless `tuned_sets` gives
    another.
    """

    range_km: list[float]
    mean_miss_m: list[list[list[FloatOrNan]]]  # On the common runs. NaN if any was cut off.
    min_km: list[list[float | None]]
    max_km: list[list[float | None]]
    not_finite: int
    cut_off: int = 0
    open_ended: bool = False
    crossing_km: list[list[FloatOrNan]] = []
    tuned_sets: list[int] = []

    def split_untuned_and_tuned(self, table: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Split `table`, [scan, factor set, ...], into paired untuned and tuned samples."""
        values = np.array(table, float)
        tuned_indices = self.tuned_sets or [1] * len(values)
        scan_indices = np.arange(len(tuned_indices))
        return values[scan_indices, 0], values[scan_indices, tuned_indices]


class CaseEvidence(Record):
    """The searches, validations and scans of one of the paper's four cases."""

    search_range_km: float
    first_search: SearchState
    trials: list[FactorTrial]
    printed_factors: NamedFactors | None
    printed_validation: MissComparison | None
    scans: Scans | None
    printed_scans: Scans | None = None  # The same scans with Table I's factors.
    best_generations: list[int] = []  # When each search found its winner, counted from 1.


class PaperEvidence(Record):
    """The evidence for the paper's claims. Each of `areas` is [noise factor, scan]."""

    peak_speed_mps: FloatOrNan | None
    cases: dict[str, CaseEvidence]
    areas: dict[Law, list[list[Envelope]]]


class LessonEvidence(Record):
    """The evidence for the lesson's claims."""

    estimates: dict[str, tuple[float, float]]  # Each range estimate's (value, sigma) in km.
    fusion: dict[str, float]
    prior: tuple[list[float], list[list[float]]]
    posterior: tuple[list[float], list[list[float]]]
    one_bearing: dict[str, float]
    tracks: dict[str, TrackResult]
    trade: list[Cell]
    stationary: dict[str, TrackResult] = {}


class ReproduceResult(Result):
    """The ledger of claims. `variants` has a reduced study for each changed assumption."""

    JSON_EXCLUDED_FIELDS: ClassVar[set[str]] = {
        "config",
        "paper",
        "lesson",
        "variants",
        "other_fits",
    }

    config: ReproduceConfig
    modified: list[str]  # The settings that differ from the defaults.
    claims: list[Claim]
    variants: dict[str, list[Claim]]
    other_fits: dict[str, list[Claim]] = {}
    paper: PaperEvidence | None
    lesson: LessonEvidence | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> list[Finding]:
        """One verdict for each claim."""
        return [
            Finding(
                id=id,
                source="lesson" if id in LESSON_CLAIMS else "paper",
                verdict=combine_verdicts([row.verdict for row in self.get_claim_rows(id)]),
            )
            for id in dict.fromkeys(row.claim for row in self.claims)
        ]

    def get_claim_rows(self, claim: str) -> list[Claim]:
        """Return the ledger rows of the claim whose id is `claim`."""
        return [row for row in self.claims if row.claim == claim]

    def get_headline(self) -> Headline:
        """Return the number of claims for each source and verdict."""
        counts = Counter((finding.source, finding.verdict) for finding in self.summary)
        return {f"{source}: {verdict}": count for (source, verdict), count in counts.most_common()}

    def _build_page(self) -> Page:
        return build_page(self)
