"""What `fit` reads from the file, and the model that it fits."""

from dataclasses import dataclass

from experiments.config.csv_input.options import CsvOptions, check_choice
from tuner.runtime.errors import InputError
from tuner.statespace.model import BUILT_IN_MODELS

OBJECTIVES = "likelihood", "rmse"


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `fit`. Each string of a tuple is a column, or a comma-separated list."""

    time: tuple[str, ...]
    columns: tuple[str, ...]
    model: str
    std: tuple[str, ...]
    robust: bool
    angles: tuple[str, ...]
    geodetic: bool
    keep_repeats: bool
    truth: tuple[str, ...]
    objective: str
    tie: tuple[str, ...]
    full_q: bool
    full_r: bool
    csv: CsvOptions

    def __post_init__(self) -> None:
        check_choice("--model", self.model, BUILT_IN_MODELS)
        check_choice("--objective", self.objective, OBJECTIVES)
        if self.objective == "rmse" and not self.truth:
            raise InputError("--objective rmse needs --truth, the columns with the true values")
