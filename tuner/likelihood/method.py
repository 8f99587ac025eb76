"""The search methods that need a likelihood."""

from tuner.likelihood.evaluator import FisherEvaluator
from tuner.likelihood.multistart import MAX_PASSES, maximize_likelihood
from tuner.methods import Method

LIKELIHOOD_METHODS = {
    "fisher": Method(
        "Fisher scoring",
        maximize_likelihood,
        FisherEvaluator,
        budget_fraction=1,
        default_passes=MAX_PASSES,
    )
}
