"""The study's hooks for a maximum-likelihood objective, whatever its source of innovations."""

from dataclasses import replace

import numpy as np

from tuner.likelihood.block_costs import BlockCosts
from tuner.likelihood.fit_summary import summarize_fit
from tuner.likelihood.method import LIKELIHOOD_METHODS
from tuner.likelihood.protocol import LossSource
from tuner.likelihood.result import LikelihoodResult
from tuner.methods import DEFAULT_METHOD
from tuner.methods.history import SearchState
from tuner.objective.capabilities import compare_scores
from tuner.objective.protocol import ObjectiveSpec
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.statistics.paired_comparison import Comparison
from tuner.statistics.scores import Scores
from tuner.study.estimation import FitSummary
from tuner.study.result import StudyResult

COST_NAME = "minus log likelihood"


class LikelihoodObjective(LossSource):
    """The base of an `Estimator` that maximizes a likelihood."""

    methods = LIKELIHOOD_METHODS
    result_type = LikelihoodResult

    def __init__(self, spec: ObjectiveSpec) -> None:
        # The summary runs the winner, the baseline, and a stencil for the intervals.
        summary_calls = (len(spec.space.names) + 3) * spec.full_sample_size
        self.spec = replace(spec, setup_calls=spec.setup_calls + summary_calls)
        self.is_training_split = False
        # By recording or simulated run, then by candidate. The splits share it.
        self._validation_blocks: dict[int, dict[tuple[float, ...], BlockCosts]] = {}

    @property
    def default_method(self) -> str:
        """Fisher scoring, if the likelihood is differentiable."""
        is_smooth = self.spec.is_reproducible and not self.spec.space.is_integer.any()
        return "fisher" if is_smooth else DEFAULT_METHOD

    def summarize_fit(
        self, search: SearchState, workers: Workers, extra_call_count: float
    ) -> FitSummary:
        """Return confidence intervals and diagnostics for the winner of `search`."""
        return summarize_fit(self, search, workers, extra_call_count)

    def compare_with_baseline(self, scores: Scores, index: int) -> Comparison:
        """Compare row `index` of `scores` with row 0, in log likelihood."""
        return compare_scores(self.spec, scores, index).model_copy(update={"likelihood": True})

    def store_validation_blocks(
        self, series: int, candidate: FloatArray, blocks: BlockCosts
    ) -> None:
        """Keep a candidate's costs on a recording or simulated run, in case it is the winner."""
        self._validation_blocks.setdefault(series, {})[tuple(candidate)] = blocks

    def get_validation_blocks(self, result: StudyResult) -> list[BlockCosts]:
        """Return the winner's validation costs on each series.

        `result` must be from a study of this object.
        """
        fold_winners = {k: fold.parameters for fold in result.hold_outs for k in fold.recordings}
        default = result.hold_outs[0].parameters if result.hold_outs else result.parameters
        winners = []
        for series, candidates in sorted(self._validation_blocks.items()):
            expected = fold_winners.get(series, default)
            for row, blocks in candidates.items():
                values = self.spec.space.decode_candidate(np.array(row))
                if all(np.array_equal(values[name], expected[name]) for name in values):
                    winners.append(blocks)
                    break
        return winners
