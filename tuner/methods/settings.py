"""The settings of a search."""

from tuner.runtime.random_streams import MAX_RUNS
from tuner.runtime.settings import Section, define_setting

AUTO_METHOD = "auto"  # Selects the method from the kind of problem.
MIN_CALLS, MAX_BUDGET = 30, 100_000_000


class GeneticSettings(Section):
    """The paper's binary genetic algorithm."""

    population: int = define_setting(
        32, "assumed", "", "Chromosomes a generation.", ge=4, le=100_000
    )
    generations: int = define_setting(
        30, "assumed", "", "Generations, counting the random first one.", ge=1, le=100_000
    )
    bits: int = define_setting(
        5, "derived", "", "Bits a gene. Table I lies on a 5-bit grid.", ge=1, le=32
    )
    mutation_rate: float = define_setting(
        0.05, "assumed", "", "Chance that a bit flips, in all but the best.", ge=0, le=1
    )


class SearchSettings(Section):
    """Which searches `tune` runs."""

    method: str = define_setting(
        "ga",
        "assumed",
        "",
        'One of "ga" (the paper\'s), "frugal", "fisher", "random" and "cmaes". A problem of your '
        'own and the lesson default to "auto": "fisher" for Innovations, and otherwise "frugal".',
    )
    budget: int | None = define_setting(
        None,
        "assumed",
        "",
        "Simulations for each search, the final included and validation not. If it is given, it "
        "ends a search in place of ga.generations.",
        ge=1,
        le=MAX_BUDGET,
    )
    max_calls: int | None = define_setting(
        None,
        "assumed",
        "",
        "The most simulations in a whole study: searches, finals, validation, plots and checks. "
        "The frugal search takes all that is left, unless it has a budget too.",
        ge=MIN_CALLS,
        le=MAX_BUDGET,
    )
    final: bool = define_setting(
        True,
        "assumed",
        "",
        "Race the best candidates and the baseline on new runs. false is the paper's procedure.",
    )
    repeats: int = define_setting(
        1, "assumed", "", "Searches, each with its own noise and random choices.", ge=1, le=1_000
    )
    controls: tuple[str, ...] = define_setting(
        (), "assumed", "", "Other methods to run on each search's budget of simulations."
    )


class ValidationSettings(Section):
    """The held-out runs, which no search uses."""

    runs: int = define_setting(
        400, "assumed", "", "Runs for the winner and for the baseline.", ge=200, le=MAX_RUNS
    )


class TuningSettings(Section):
    """All of a study's settings, apart from its problem."""

    ga: GeneticSettings = GeneticSettings(bits=16)  # Six decades, in steps of 0.02%.
    search: SearchSettings = SearchSettings(method=AUTO_METHOD)
    validation: ValidationSettings = ValidationSettings()
