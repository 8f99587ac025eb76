"""One small config of each kind of tuning problem."""

import numpy as np

from kftune import (
    KalmanProblem,
    Problem,
    load_config,
)
from tests.support.helpers import (
    QUADRATIC_PROBLEM,
    XY_PARAMETERS,
    load_small_config,
)

LOGS = np.random.default_rng(0).normal(0.3, 0.1, 30).tolist()
MANY = {"search.repeats": 2, "search.controls": ["cmaes"], "search.budget": 600}
KINDS = {
    "engagement": load_small_config(search__repeats=2, search__controls=["cmaes"]),
    "lesson": load_config("lesson-straight", MANY | {"bearings.interval_s": 10}),
    "function": load_config(QUADRATIC_PROBLEM, MANY),
    "recordings": load_config(
        Problem(lambda p, log: (p["x"] - log) ** 2, XY_PARAMETERS, recordings=LOGS), MANY
    ),
    "kalman": load_config(KalmanProblem(np.cumsum(LOGS * 3), model="level", Q=1, R=1), MANY),
}
