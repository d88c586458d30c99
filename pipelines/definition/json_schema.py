"""A JSON Schema of the YAML form, for editors."""

import ast
import inspect
import textwrap
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from treemill.pipelines.branch import Branch
from treemill.pipelines.catalog import BUILT_IN
from treemill.stage import Stage

_IMPORT_PATH = {"type": "string", "pattern": r"^\w+([.:]\w+)+$"}
_VARIABLE = {"type": "string", "pattern": r"\$\{.*\}"}
_STAGES = {"$ref": "#/$defs/stages"}


class _ForYaml(GenerateJsonSchema):
    def callable_schema(self, schema: Any) -> JsonSchemaValue:
        return dict(_IMPORT_PATH)


def pipeline_schema() -> dict[str, Any]:
    """Return the schema."""
    stage = {
        "type": "object",
        "minProperties": 1,
        "maxProperties": 1,
        "properties": {name: _stage_schema(kind) for name, kind in BUILT_IN.items()},
        "patternProperties": {_IMPORT_PATH["pattern"]: {"description": "Your own stage."}},
        "additionalProperties": False,
    }
    item = {"anyOf": [stage, {"enum": list(BUILT_IN)}, _IMPORT_PATH]}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "treemill pipeline",
        "type": "object",
        "properties": {"stages": _STAGES},
        "$defs": {"stages": {"type": "array", "minItems": 1, "items": item}},
        "required": ["stages"],
        "additionalProperties": False,
    }


def settings_schema(kind: type[Stage]) -> dict[str, Any]:
    """Return the schema of one stage's settings."""
    schema = kind.model_json_schema(schema_generator=_ForYaml)
    for name, text in setting_descriptions(kind).items():
        schema["properties"].get(name, {})["description"] = text
    return schema


def setting_descriptions(kind: type[Stage]) -> dict[str, str]:
    """Return the docstring below each setting.

    pydantic can read them too, but only as each class is made, which slows every import.
    """
    texts = {}
    for base in reversed(kind.__mro__[: kind.__mro__.index(Stage)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[name] = inspect.cleandoc(text)
    return texts


def _stage_schema(kind: type[Stage]) -> dict[str, Any]:
    if kind is Branch:
        return {"type": "object", "minProperties": 1, "additionalProperties": _STAGES}
    schema = settings_schema(kind)
    for name, setting in schema["properties"].items():
        notes = {k: setting.pop(k) for k in ("title", "description", "default") if k in setting}
        schema["properties"][name] = {"anyOf": [setting, _VARIABLE], **notes}
    # Anything but a mapping is the stage's first setting.
    first = next(iter(schema["properties"].values()))
    short = [first] if schema.get("required") else [first, {"type": "null"}]
    return {"if": {"type": "object"}, "then": schema, "else": {"anyOf": short}}
