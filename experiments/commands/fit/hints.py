"""The diagnostics' sentences in the terms of `kftune fit`: flags, column names and file lines."""

import re
import shlex

from experiments.commands.fit.result import SeriesSummary
from tuner.statespace.anomalies import Anomaly

FLAGS_BY_PHRASE = {
    "robust=True": "--robust",
    'objective="rmse"': "--objective rmse",
    "keep_repeats=True": "--keep-repeats is given",
    'Q or R as a Covariance with form="full"': "--full-q or --full-r",
    'Q as a Covariance with form="full"': "--full-q",
    'R as a Covariance with form="full"': "--full-r",
}


def describe_anomaly(anomaly: Anomaly, series: SeriesSummary) -> str:
    """Return the anomaly's own sentence, with its remedy as a flag."""
    text = str(anomaly)
    if anomaly.kind == "angle":
        argument = f"{anomaly.channel}={'360' if anomaly.period == 360 else 'rad'}"
        text = f"{text[: text.rindex('angles={')]}--angles {shlex.quote(argument)}."
    return translate_hints(text, series)


def translate_hints(text: str, series: SeriesSummary) -> str:
    """Replace Python keywords with flags, steps with lines, and matrix indices with channels."""
    for phrase, flag in FLAGS_BY_PHRASE.items():
        text = text.replace(phrase, flag)

    def format_lines(match: re.Match[str]) -> str:
        if not all(int(step) in series.lines for step in re.findall(r"\d+", match[0])):
            return match[0]
        lines = re.sub(r"\d+", lambda step: str(series.lines[int(step[0])]), match[0])
        return lines.replace("step", "line")

    text = re.sub(r"(at|longest:) steps? \d+((, | and | to )\d+\b)*", format_lines, text)
    return format_entries(text, series)


def format_entries(text: str, series: SeriesSummary) -> str:
    """Replace each index of Q and R in `text` with its channel: Q[0,0] becomes Q[north]."""

    def format_entry(match: re.Match[str]) -> str:
        indices = dict.fromkeys(map(int, match[2].split(",")))
        if max(indices) >= len(series.channels):  # It is part of a column's name.
            return match[0]
        return f"{match[1]}[{', '.join(series.channels[index] for index in indices)}]"

    return re.sub(r"\b([QR])\[(\d+(?:,\d+)*)\]", format_entry, text)
