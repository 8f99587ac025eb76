"""Decision rules that map computed values to verdicts, as specified in docs/reproducing.md."""

import math

from experiments.commands.reproduce.published_values import FITTED_CLAIM_IDS
from experiments.commands.reproduce.result import Claim, Verdict
from tuner.statistics.confidence_intervals import Interval

RELATIVE_TOLERANCE = 0.05
RANGE_TOLERANCE_KM = 1.0
NO_VALUE_NOTE = "Runs were cut off or failed, or none lay in the range, so there is no value."


def evaluate_value_claim(
    id: str,
    quantity: str,
    printed: float,
    computed: Interval | float,
    *,
    min_tolerance: float = 0.0,
    is_fitted: bool = False,
    note: str = "",
) -> Claim:
    """Test whether `computed` is within 5% of `printed`, or within the minimum tolerance.

    The verdict on an agreeing value that the model was fitted to is "fitted", not "reproduced".
    """
    value = computed.value if isinstance(computed, Interval) else computed
    verdict: Verdict = "not reproduced"
    if math.isnan(value):
        verdict, note = "underdetermined", f"{NO_VALUE_NOTE} {note}".strip()
    elif abs(value - printed) <= max(RELATIVE_TOLERANCE * abs(printed), min_tolerance) * (
        1 + 1e-12
    ):
        verdict = "fitted" if is_fitted else "reproduced"
    return Claim(
        id=id,
        quantity=quantity,
        printed=printed,
        computed=value,
        interval=(computed.low, computed.high) if isinstance(computed, Interval) else None,
        verdict=verdict,
        note=note,
    )


def evaluate_gain_claim(
    id: str, quantity: str, derived: float | None, computed: Interval, note: str = ""
) -> Claim:
    """Test whether the interval of the gain `computed` lies above zero.

    The claim is not reproduced if the interval lies below `derived`, the difference of two
    published values, or below zero if `derived` is None. Neither source publishes a gain.
    """
    verdict: Verdict = "underdetermined"
    if math.isnan(computed.value):
        note = NO_VALUE_NOTE
    elif computed.low > 0:
        verdict = "reproduced"
    elif computed.high < (derived or 0):
        verdict = "not reproduced"
    return Claim(
        id=id,
        quantity=quantity,
        printed=None,
        derived=derived,
        computed=computed.value,
        interval=(computed.low, computed.high),
        verdict=verdict,
        note=note,
    )


def evaluate_qualitative_claim(
    id: str, quantity: str, statement: str, computed: Interval, holds: bool | None, note: str = ""
) -> Claim:
    """Build the row for a qualitative `statement`. `holds` is None if the test is inconclusive."""
    verdict: Verdict = "underdetermined"
    if holds is not None:
        verdict = "reproduced" if holds else "not reproduced"
    row = evaluate_gain_claim(id, quantity, None, computed, note)
    return row.model_copy(update={"in_words": statement, "verdict": verdict})


def require_reproduced_gain(gain: Claim, tuned: Claim) -> Claim:
    """Return `tuned`, downgraded to the verdict of `gain` unless that is reproduced too.

    The published gains are smaller than the tolerance, so an agreeing value alone is no evidence.
    """
    if tuned.verdict != "reproduced" or gain.verdict == "reproduced":
        return tuned
    reason = f"The tuned range is within the tolerance, but the gain is {gain.verdict}."
    return _override_verdict(tuned, gain.verdict, reason)


def mark_fit_inapplicable(claim: Claim) -> Claim:
    """Downgrade a "fitted" verdict to "underdetermined", for a model whose parameters changed."""
    if claim.verdict != "fitted":
        return claim
    return _override_verdict(
        claim, "underdetermined", "It agrees, but this is not the fitted model."
    )


def apply_alternative_fits(claim: Claim, alternative_claims: dict[str, list[Claim]]) -> Claim:
    """Downgrade `claim` to "underdetermined" if an alternative fit gives a different verdict.

    An alternative counts only if it agrees with every claim that the model was fitted to.
    """
    for name, ledger in alternative_claims.items():
        rows = {row.id: row for row in ledger}
        is_valid_fit = all(row.verdict == "fitted" for row in ledger if row.id in FITTED_CLAIM_IDS)
        if is_valid_fit and claim.verdict not in (
            rows[claim.id].verdict,
            "underdetermined",
            "fitted",
        ):
            reason = (
                f"It would be {claim.verdict} on this fit alone, but is {rows[claim.id].verdict} "
                f"with {name}, which fits as well."
            )
            return _override_verdict(claim, "underdetermined", reason)
    return claim


def _override_verdict(claim: Claim, verdict: Verdict, reason: str) -> Claim:
    return claim.model_copy(update={"verdict": verdict, "note": f"{reason} {claim.note}".strip()})
