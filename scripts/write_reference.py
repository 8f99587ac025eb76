"""Write docs/settings.md and docs/api.md from the code: python scripts/write_reference.py."""

import inspect
import itertools
import json
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

import kftune
from engagement import bearings
from engagement.bearings.parameters import Leg, Lesson
from engagement.model.parameters import FACTOR_HIGH, FACTOR_LOW, Halves
from experiments.config.problem_schema import ProblemConfig, TuningConfig
from experiments.config.schema import ReproduceConfig
from experiments.views.display import Displayable
from tuner.statespace.estimates import Estimates

DOCS = Path(__file__).parent.parent / "docs"
SETTINGS_HEADER = """\
# Settings

<!-- Written by scripts/write_reference.py. Edit the declarations, not this page. -->

A config is a UTF-8 TOML file. An omitted key has the default below, and
`--set "section.key=VALUE"` overrides both. `kftune configs NAME` prints a preset to start from.

| Label | Meaning |
|---|---|
| stated | The source prints it. |
| derived | It follows from what the source prints. |
| assumed | A round, notional choice. |
| fitted | Adjusted to meet the printed result that is named. |

[Limits](limits.md) has the limits on several settings together.
"""
API_HEADER = """\
# API reference

<!-- Written by scripts/write_reference.py. Edit the docstrings, not this page. -->

Each command of `kftune` is the function of its name in `kftune`. Bad input raises
`InputError`. `kftune.__version__` is the installed version. [Results](results.md#json) lists each
result's JSON keys.
"""
ResultType = Displayable | BaseModel | Estimates
# The documented members of each class. Their other members are internal.
MEMBERS = {
    "KalmanProblem": "run_filter",
    "Innovations": "residuals residual_covariances log_likelihood diagnostics",
    "FilterRun": "states covariances state_names residuals residual_covariances log_likelihood "
    "diagnostics outlier_probabilities notes frame plot smooth forecast",
    "SmoothedStates": "states covariances state_names frame plot",
    "Forecast": "states covariances state_names measurements measurement_covariances frame plot",
    "Diagnostics": "consistent failed failed_tests conclusion",
}
OPERATORS = {"gt": ">", "ge": "≥", "le": "≤"}


def format_constraints(field: FieldInfo) -> str:
    """Format a setting's bounds or choices."""
    if field.annotation == Halves:
        return f"each ≥ {FACTOR_LOW}, ≤ {FACTOR_HIGH}"
    for annotation in (field.annotation, *get_args(field.annotation)):
        if get_origin(annotation) is Literal:
            return ", ".join(f'`"{choice}"`' for choice in get_args(annotation))
    bounds = {
        name: getattr(m, name) for m in field.metadata for name in OPERATORS if hasattr(m, name)
    }
    return ", ".join(f"{OPERATORS[name]} {bounds[name]:g}" for name in OPERATORS if name in bounds)


def render_section(title: str, section_type: type[BaseModel]) -> Iterator[str]:
    """Yield the lines of a section's table of settings, then those of its subsections."""
    yield f"\n### `{title}`\n\n{section_type.__doc__}\n"
    yield "| Key | Default | Unit | Allowed | Label | Meaning |\n|---|---|---|---|---|---|"
    subsections = {}
    for key, field in section_type.model_fields.items():
        if metadata := field.json_schema_extra:
            default = "" if field.default is None else f"`{json.dumps(field.default)}`"
            cells = (
                f"`{key}`",
                default,
                metadata["unit"],
                format_constraints(field),
                metadata["label"],
                field.description,
            )
            yield f"| {' | '.join(cells)} |"
        else:
            name = f"{title[1:-1]}.{key}"
            subsections |= (
                {f"[[{name}]]": Leg} if key == "legs" else {f"[{name}]": field.annotation}
            )
    for name, subsection in subsections.items():
        yield from render_section(name, subsection)


def render_settings_page() -> str:
    """Render docs/settings.md."""
    lines, shared = [SETTINGS_HEADER.rstrip()], TuningConfig.model_fields.keys() - {"needs"}
    lines += ["\n## Any search", "\nThe lesson and a problem of your own have `ga.bits = 16`."]
    for name, field in ReproduceConfig.model_fields.items():
        lines += render_section(f"[{name}]", field.annotation) if name in shared else []
    configs = {"A problem of your own": ProblemConfig, "The engagement": ReproduceConfig}
    for title, config in (configs | {"The lesson": Lesson}).items():
        lines.append(f"\n## {title}")
        for name, field in config.model_fields.items():
            lines += (
                []
                if name in TuningConfig.model_fields
                else render_section(f"[{name}]", field.annotation)
            )
    return "\n".join(lines) + "\n"


def convert_numpy_sections(docstring: str) -> str:
    """Convert numpy-style headings to bold text, and their entries to list items."""

    def format_item(match: re.Match[str]) -> str:
        name, _, annotation = match[1].partition(" : ")
        label = f"`{name}` ({annotation})" if annotation else f"`{name}`"
        return f"- {label}:{textwrap.indent(textwrap.dedent(match[2]), '  ')[1:]}"

    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    for heading, body in itertools.batched(sections, 2, strict=True):
        items = re.sub(r"^(\S.*)\n((?: {4}.*\n?)+)", format_item, body, flags=re.MULTILINE)
        summary += f"**{heading}**\n\n{items}"
    return summary


def format_signature(name: str, function: Callable[..., object]) -> str:
    """Format a call without its parameters' annotations, since the docstring is clearer."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    call = str(signature.replace(parameters=parameters))
    arguments, _, return_annotation = call.rpartition(")")
    return_annotation = re.sub(r"\w+\.|'| -> None$", "", return_annotation)
    return textwrap.fill(f"{name}{arguments}){return_annotation}", 100, subsequent_indent="    ")


def render_members(class_name: str, owner: type, titles: dict[object, str]) -> str:
    """Render a table of a class's attributes, then its methods.

    `titles` has the heading of each method that is already rendered, and gains the new ones.
    """
    rows, methods = [], []
    for name in MEMBERS[class_name].split():
        member = getattr(owner, name)
        if not inspect.isfunction(member):
            rows.append(f"| `{name}` | {' '.join(inspect.getdoc(member).split())} |\n")
        elif member in titles:
            anchor = titles[member].replace(".", "").lower()
            rows.append(f"| `{name}()` | As [`{titles[member]}`](#{anchor}) |\n")
        else:
            titles[member] = f"{class_name}.{name}"
            methods.append(render_api_entry(titles[member], member, titles))
    header = "\n| Member | Description |\n|---|---|\n" if rows else ""
    return "".join([header, *rows, *methods])


def render_api_entry(name: str, member: Any, titles: dict[object, str]) -> str:
    """Render a public name's signature, docstring, example and members."""
    description, _, example = (inspect.getdoc(member) or "").partition(">>>")
    text = f"\n### `{name}`\n"
    if not (inspect.isclass(member) and issubclass(member, Exception | ResultType)):
        text += f"\n```text\n{format_signature(name, member)}\n```\n"
    text += f"\n{convert_numpy_sections(description).strip()}\n"
    text += f"\n```pycon\n>>>{example}\n```\n" if example else ""
    return text + (render_members(name, member, titles) if name in MEMBERS else "")


def render_api_page() -> str:
    """Render docs/api.md."""
    public = {name: getattr(kftune, name) for name in kftune.__all__}
    result_types = {
        name: member
        for name, member in public.items()
        if inspect.isclass(member) and issubclass(member, ResultType)
    }
    groups = {
        "`kftune`": {name: member for name, member in public.items() if name not in result_types},
        "Result types": result_types,
        "Any result": {f"result.{name}": getattr(Displayable, name) for name in ("plot", "frame")},
        "`engagement.bearings`": {f"bearings.{n}": getattr(bearings, n) for n in bearings.__all__},
    }
    titles = {}
    return API_HEADER + "".join(
        f"\n## {title}\n" + "".join(render_api_entry(*pair, titles) for pair in members.items())
        for title, members in groups.items()
    )


PAGES = {DOCS / "settings.md": render_settings_page, DOCS / "api.md": render_api_page}

if __name__ == "__main__":
    for path, render_page in PAGES.items():
        path.write_text(render_page(), encoding="utf-8")
