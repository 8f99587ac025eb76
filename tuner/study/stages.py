"""Checkpointed execution of a group of searches."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial

from tuner.methods.history import SearchState
from tuner.objective.reproducibility import raise_worker_mismatch
from tuner.study.budget import RESERVED_CALLS
from tuner.study.context import StudyContext
from tuner.study.search import SearchPlan, run_search
from tuner.study.spot_checks import (
    build_search_checks,
    find_cost_mismatch,
    select_spot_checks,
    store_spot_checks,
)


class Phase(StrEnum):
    """The purpose of a group of searches."""

    MAIN = auto()  # On all the data.
    SPLIT = auto()  # On a training set.
    NOISY_RETRY = auto()  # Repeated, because an objective that seemed noiseless has noise.
    REFINEMENT = auto()  # Continued from a candidate that beat the winner.


@dataclass(frozen=True)
class SearchStage:
    """A group of searches that run together. Every field except `label` identifies it."""

    label: str  # For progress reports.
    phase: Phase = Phase.MAIN
    index: int = 0  # Of the split or the refinement.
    is_control: bool = False
    objective_id: str = "objective"  # Needed if a command searches several objectives.

    @property
    def key(self) -> str:
        """The prefix of its checkpoint keys."""
        role = "controls" if self.is_control else "repeats"
        return f"{self.objective_id}/{self.phase}-{self.index}/{role}"

    def build_search_key(self, plan: SearchPlan) -> str:
        """Return the checkpoint key of `plan`. It does not depend on the generation count."""
        size = "generations" if plan.budget.generations else plan.budget.search
        return f"{self.key}/{plan.name}-{plan.repeat}-{size}"


def resume_plans(
    context: StudyContext, stage: SearchStage, plans: list[SearchPlan]
) -> list[SearchPlan]:
    """Return `plans`, each with its checkpointed state if there is one."""
    states = (context.checkpoint.get(stage.build_search_key(plan), SearchState) for plan in plans)
    return [
        plan._replace(previous_state=state or plan.previous_state)
        for plan, state in zip(plans, states, strict=True)
    ]


def run_searches(
    context: StudyContext, stage: SearchStage, plans: list[SearchPlan], *, is_capped: bool = False
) -> list[SearchState]:
    """Run each plan from its checkpoint. A finished search is replayed without evaluations.

    With `is_capped`, the searches stay in this process, which counts their verification calls.
    """
    objective, workers, fractions = plans[0].objective, context.workers, [0.0] * len(plans)
    spec, split_index = objective.spec, stage.index if stage.phase is Phase.SPLIT else None

    def record_progress(
        index: int, get_state: Callable[[], SearchState], fraction: float, best_cost: float
    ) -> None:
        context.checkpoint.put(stage.build_search_key(plans[index]), get_state)
        if spec.is_user_defined and index == 0:
            store_spot_checks(
                context.checkpoint,
                stage.key,
                lambda: build_search_checks(spec, [get_state()], split_index),
            )
        fractions[index] = fraction
        message = f"best {'score' if spec.maximize else 'cost'} {spec.sign * best_cost:.4g}"
        context.progress(stage.label, sum(fractions) / len(plans), message)

    context.begin_stage(stage.label)
    plans = resume_plans(context, stage, plans)
    is_remote = not (workers.in_process or len(plans) == 1 or is_capped)
    if not is_remote:
        plans = [
            plan._replace(callback=partial(record_progress, k)) for k, plan in enumerate(plans)
        ]
    if is_remote or workers.in_process:
        completed = workers.map_unordered(run_search, plans, holds_gil=spec.holds_gil)
    else:
        completed = enumerate(run_search(plan, workers) for plan in plans)
    states: dict[int, SearchState] = {}
    for index, state in completed:
        if is_remote and spec.is_user_defined and spec.is_reproducible:
            checks = select_spot_checks(state, max_count=RESERVED_CALLS)
            if difference := find_cost_mismatch(objective, checks):
                raise_worker_mismatch(difference)
        states[index] = state
        record_progress(index, partial(states.__getitem__, index), 1, state.best[0])
    return [states[index] for index in range(len(plans))]
