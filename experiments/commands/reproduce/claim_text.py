"""Descriptions of the sources' claims, and the figures that illustrate each."""

from typing import NamedTuple

from experiments.commands.reproduce.result import Claim

PAPER_CITATION = (
    'M. Zakaria, T. A. Elmonem, A. E.-D. Hafez and H. Abdin, "Enhancement of the Kalman Filter '
    'Performance in Guidance Application", International Journal of Scientific & Engineering '
    "Research 6(2), 1209-1216, 2015"
)
LESSON_CITATION = 'J. Jurado, "Fusion Under Threat", lesson 35 of ECE 495, 2026'

CASE_LABELS = {
    "pn-30-nf2": "PN, 30°, noise factor 2",
    "pn-30-nf4": "PN, 30°, noise factor 4",
    "dg-180-nf1": "DG, head-on, noise factor 1",
    "dg-180-nf2": "DG, head-on, noise factor 2",
}


class ClaimDescription(NamedTuple):
    """A claim's subject, its statement, and the names of its figures."""

    subject: str
    says: str
    figures: tuple[str, ...] = ()


def _format_figure_names(*numbers: int) -> tuple[str, ...]:
    return tuple(f"figure-{number:02}" for number in numbers)


PN2, PN4, DG1, DG2 = CASE_LABELS.values()
CLAIM_DESCRIPTIONS = {
    "peak-speed": ClaimDescription("The interceptor", "its speed peaks near 1,100 m/s"),
    "pn-30-nf2-max": ClaimDescription(
        PN2,
        "tuning takes the maximum range from 40 to 41 km, and lowers the miss at many long ranges",
        _format_figure_names(7, 8),
    ),
    "pn-30-nf2-min": ClaimDescription(
        PN2,
        "the minimum range stays at 5 km, and the miss falls at 1, 2 and 3 km",
        _format_figure_names(6),
    ),
    "pn-30-nf4-max": ClaimDescription(
        PN4, "tuning takes the maximum range from 38 to 40 km", _format_figure_names(10, 11)
    ),
    "pn-30-nf4-min": ClaimDescription(
        PN4,
        "the minimum range goes from 8 to 5 km, and the miss falls at all low ranges",
        _format_figure_names(9),
    ),
    "dg-180-nf1-max": ClaimDescription(
        DG1, "tuning takes the maximum range from 105 to 108 km", _format_figure_names(14)
    ),
    "dg-180-nf1-min": ClaimDescription(
        DG1, "tuning takes the minimum range from 41 to 7 km", _format_figure_names(15)
    ),
    "dg-180-nf2": ClaimDescription(
        DG2, "tuning helps at low, medium and long range", _format_figure_names(16, 17)
    ),
    "pn-area": ClaimDescription(
        "PN", "noise shrinks the effective area, notably at 30° and 60°", _format_figure_names(5)
    ),
    "dg-area": ClaimDescription(
        "DG",
        "noise shrinks the area slightly, then greatly, and more than PN's",
        _format_figure_names(13),
    ),
    "table1-nf1": ClaimDescription(
        "Table I, noise factor 1", "its factors improve on untuned", _format_figure_names(14, 15)
    ),
    "table1-nf2": ClaimDescription(
        "Table I, noise factor 2", "its factors improve on untuned", _format_figure_names(16, 17)
    ),
    "shorter-ranges": ClaimDescription(
        "All four cases", "tuning at long range also lowers the miss at shorter ranges"
    ),
    "fusion": ClaimDescription(
        "Fusion", "two estimates of a range make a better one", ("lesson-fusion",)
    ),
    "one-bearing": ClaimDescription(
        "One bearing",
        "it narrows the error across the line of sight only, as does a second from that spot",
        ("lesson-one-bearing",),
    ),
    "stationary": ClaimDescription(
        "A fixed emitter",
        "a straight leg finds its range, unless it lies dead ahead",
        ("lesson-across-route", "lesson-dead-ahead-route"),
    ),
    "ghosts": ClaimDescription(
        "Ghosts",
        "many tracks fit a straight leg's bearings, and one fits after a turn",
        ("lesson-straight-ghosts", "lesson-dogleg-ghosts"),
    ),
    "dogleg": ClaimDescription(
        "The dogleg",
        "a turn trades time inside the ring for accuracy",
        ("lesson-straight-route", "lesson-dogleg-route"),
    ),
}


VERDICT_DEFINITIONS = {
    "reproduced": "Every tested part is confirmed: a value within 5% (or 1 "
    "km), and a gain with its 95% confidence interval above zero. That shows a gain's direction, "
    "not its size.",
    "partly": "Some parts are confirmed, and the others fail or are inconclusive.",
    "not reproduced": "No part is confirmed, and at least one fails in this model.",
    "underdetermined": "The evidence is inconclusive, or the "
    "verdict changes under an equally good fit.",
    "fitted": "The model was adjusted to meet this number, so their agreement is no evidence.",
}
# Route labels, by the prefix of a row's id.
ROUTE_LABELS = {
    "stationary/across": "leg across the line of sight",
    "stationary/dead-ahead": "dead ahead",
    "ghosts/straight": "straight leg",
    "ghosts/after-turn": "after a turn",
    "dogleg/straight": "straight leg",
    "dogleg/dogleg": "with the turn",
}


def describe_claim(claim: str) -> str:
    """Return the subject and statement of the claim whose id is `claim`."""
    return f"{CLAIM_DESCRIPTIONS[claim].subject}: {CLAIM_DESCRIPTIONS[claim].says}"


def format_part_name(row: Claim) -> str:
    """Return a label for `row` that is unique within its claim."""
    if case := CASE_LABELS.get(row.id.partition("/")[2]):
        return f"{case}: {row.quantity}"
    routes = [route for prefix, route in ROUTE_LABELS.items() if row.id.startswith(prefix)]
    return ", ".join([*routes, row.quantity])


def format_row_name(row: Claim) -> str:
    """Return a label for `row` that is unique within the ledger."""
    if row.id.partition("/")[2] in CASE_LABELS:
        return format_part_name(row)
    return f"{CLAIM_DESCRIPTIONS[row.claim].subject}: {format_part_name(row)}"
