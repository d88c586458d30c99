"""Write parameters.md from the stage classes: `make docs`."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from treemill.pipelines.catalog import BUILT_IN
from treemill.pipelines.definition.json_schema import setting_descriptions, settings_schema
from treemill.stage import Stage, describe_types
from treemill.train import Tune
from treemill.train.settings import TrainSettings

PAGE = Path(__file__).with_name("parameters.md")
HEAD = """\
# Parameters

Every setting of every stage, the same in Python and YAML. `make docs` writes this page from the
stage classes.
"""
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
HUGE = 2**31
"""Bounds from here up only guard the arithmetic, and are not listed."""


def render() -> str:
    return "\n".join([HEAD, *map(section, BUILT_IN.values())])


def section(stage: type[Stage]) -> str:
    schemas, descriptions = settings_schema(stage)["properties"], setting_descriptions(stage)
    lines = [
        f"## {stage.__name__}\n",
        inspect.cleandoc(stage.__doc__ or "").partition("\n\n")[0],
        f"Takes {describe_types(stage.takes)} and gives {describe_types(stage.gives)}.\n",
        "| Setting | Default | Meaning |",
        "| --- | --- | --- |",
    ]
    # Tune has all the settings of Train.
    listed = TrainSettings.model_fields if stage is Tune else {}
    for name, field in stage.model_fields.items():
        if name in listed:
            continue
        allowed = "; ".join(dict.fromkeys(choices(schemas.get(name, {}))))
        meaning = " ".join(f"{descriptions[name]} {allowed and f'({allowed})'}".split())
        cells = f"`{name}`", default(field), meaning
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, (), {}) else f"`{value!r}`"


def choices(schema: dict[str, Any]) -> Iterator[str]:
    """Yield the ranges and the lists of values that a setting's schema allows."""
    if values := schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield ", ".join(f"`{value}`" for value in values)
    limits = {sign: schema[key] for key, sign in BOUNDS.items() if schema.get(key, HUGE) < HUGE}
    if limits:
        yield ", ".join(f"{sign} {limit:,}" for sign, limit in limits.items())
    for inner in (*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())):
        yield from choices(inner)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
