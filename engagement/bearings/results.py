"""Result records of the lesson's analyses. Importing this module does not load numba."""

from tuner.runtime.records import FloatOrInf, FloatOrNan, Record

Point = tuple[float, float]


class Bounds(Record):
    """The Cramér-Rao bound on √tr P over position after each bearing, at constant velocity."""

    with_prior_km: list[FloatOrNan]
    bearings_alone_km: list[FloatOrInf]  # Infinite while the bearings leave position unobservable.
    prior_share: list[FloatOrNan]  # The fraction of the bound's variance due to the prior's error.
    information: list[list[float]]  # Fisher information of all bearings about the state at t = 0.


class Ghost(Record):
    """A constant-velocity track at `scale` times the true range along the first leg."""

    scale: float
    start_km: Point
    end_km: Point
    mismatch_deg: list[float]  # Its bearing minus the true one.


class Accuracy(Record):
    """The accuracy of an estimator's final estimate, over Monte Carlo runs."""

    runs: int
    rms_error_km: FloatOrNan
    sigma_km: FloatOrNan  # The root mean square of the reported √tr P.
    nees: FloatOrNan
    ideal_nees: int
    diverged: int
    overconfident: bool

    @property
    def conclusion(self) -> str:
        """A text summary of the NEES consistency test."""
        verdict = "is overconfident" if self.overconfident else "is not overconfident"
        divergence_note = (
            f" It diverged in {self.diverged:,} of {self.runs:,} runs." if self.diverged else ""
        )
        return (
            f"{verdict}: mean NEES {self.nees:.3g} (ideal {self.ideal_nees}), RMS error "
            f"{self.rms_error_km:.3g} km against its own {self.sigma_km:.3g} km.{divergence_note}"
        )


class MonteCarlo(Record):
    """The EKF's errors over time, and the final accuracy of the EKF and of batch MAP."""

    times_s: list[float]
    rms_error_km: list[FloatOrNan]
    sigma_km: list[FloatOrNan]
    nees: list[FloatOrNan]
    ekf: Accuracy
    batch_map: Accuracy
