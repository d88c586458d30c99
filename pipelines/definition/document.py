"""YAML text to plain values and back: bounded, with variables, and remembering lines."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from treemill.errors import ConfigError, suggestion, warn

MAX_BYTES = 2**20
MAX_DEPTH = 20
MAX_VALUES = 100_000

Place: TypeAlias = tuple[Any, ...]
"""The keys and list positions that lead to a value."""

# YAML 1.2's spellings. PyYAML follows 1.1, where the column `no` is false and 1e-3 is text.
_BOOL = re.compile(r"(true|True|TRUE|false|False|FALSE)\Z")
_NULL = re.compile(r"(null|Null|NULL|~|)\Z")
_INT = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})\Z")
_FLOAT = re.compile(r"[-+]?((\.[0-9]+|[0-9]+\.[0-9]*)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)\Z")
_NOT_FINITE = {".inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}

# A variable's braces would end a value within {...}, so they are masked while YAML is parsed.
_OPEN, _CLOSE = "\U000f0001", "\U000f0002"
_VARIABLE = re.compile(r"\$\{([\w .:/=-]*)\}")
_MASKED_VARIABLE = re.compile(rf"(\$?)\${_OPEN}(.*?){_CLOSE}", re.DOTALL)


class _Loader(yaml.BaseLoader):
    """Builds nodes only, so no tag can construct an object."""

    depth = values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.values += 1
        if excess := _excess(self.depth, self.values):
            raise yaml.MarkedYAMLError(problem=excess, problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes any text that `Document` would take for a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, None)


@dataclass
class Document:
    """Parses YAML from `origin`, replacing ${name} from `variables` or the environment."""

    origin: str
    variables: Mapping[str, Any]
    lines: dict[Place, int] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    _values: int = 0

    def read(self, path: Path) -> Any:
        """Parse a file."""
        try:
            with open(path, encoding="utf-8-sig") as file:
                return self.parse(file.read(MAX_BYTES + 1))
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        except UnicodeDecodeError as error:
            raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error

    def parse(self, text: str) -> Any:
        """Parse text."""
        if len(text.encode(errors="replace")) > MAX_BYTES:
            raise ConfigError(f"{self.origin} is over the limit of 1 MiB. Keep data in data files.")
        try:
            node = yaml.compose(_VARIABLE.sub(rf"${_OPEN}\1{_CLOSE}", text), _Loader)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            began = error.context_mark and f" from line {error.context_mark.line + 1}"
            context = f" ({error.context}{began or ''})" if error.context else ""
            line = mark.line + 1 if mark else 1
            raise ConfigError(
                f"{self.origin}, line {line}: {error.problem}{context}.{_hard_space(text)}"
            ) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise ConfigError(
                f"{self.origin}, line {line}: YAML forbids the character {chr(error.character)!r}. "
                "Remove it, and save the file as UTF-8."
            ) from None
        return node and self._value(node, ())

    def locate(self, place: Place) -> str:
        """Name the line of the value at `place`, or of the nearest one that holds it."""
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.origin}, line {self.lines.get(place, 1)}"

    def error(self, place: Place, problem: object) -> ConfigError:
        """Return an error that names the line."""
        return ConfigError(f"{self.locate(place)}: {problem}")

    def _value(self, node: yaml.Node, place: Place) -> Any:
        self.lines.setdefault(place, node.start_mark.line + 1)
        self._values += 1
        # Checked again here, where aliases are expanded.
        if excess := _excess(len(place) + 1, self._values):
            raise self.error(place, f"{excess}.")
        if node.tag.removeprefix("tag:yaml.org,2002:") not in ("str", "seq", "map"):
            raise self.error(place, f"tags such as {node.tag} are not allowed. Give a plain value.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, i)) for i, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        text = self._substitute(node.value, place)
        return text if getattr(node, "style", None) else _typed(text)

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        mapping = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self.error(place, "a key must be a name. Write a variable as ${name}.")
            key = self._substitute(key_node.value, place)
            self.lines[(*place, key)] = key_node.start_mark.line + 1
            if key in mapping:
                raise self.error((*place, key), f"{key!r} is given twice. Keep one.")
            mapping[key] = self._value(value_node, (*place, key))
        return mapping

    def _substitute(self, text: str, place: Place) -> str:
        def value(match: re.Match[str]) -> str:
            escaped, name = match.groups()
            if escaped:
                return f"${{{name}}}"
            name, has_default, default = name.partition(":-")
            self.used.add(name)
            found = self.variables.get(name, os.environ.get(name, default if has_default else None))
            if found is None:
                raise self.error(
                    place,
                    f"the variable {name!r} has no value.{suggestion(name, self.variables)} "
                    f"Pass --var {name}=VALUE, or set it in the environment.",
                )
            if found == "" and not has_default and match[0] == text:
                warn(
                    f"{self.locate(place)}: the variable {name!r} is empty, and so is this setting."
                )
            return str(found)

        return _MASKED_VARIABLE.sub(value, text)


def _typed(text: str) -> Any:
    if _NULL.match(text):
        return None
    if _BOOL.match(text):
        return text.lower() == "true"
    if _INT.match(text):
        return int(text)
    return float(text) if _FLOAT.match(text) else _NOT_FINITE.get(text, text)


def _excess(depth: int, values: int) -> str | None:
    if depth > MAX_DEPTH:
        return f"values are nested more than {MAX_DEPTH} deep, which is the limit"
    if values > MAX_VALUES:
        return f"there are more than {MAX_VALUES:,} values, aliases expanded, which is the limit"
    return None


def dump(value: Any) -> str:
    """Return text that `Document` parses back to `value`."""
    text = yaml.dump(
        value,
        Dumper=_Dumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=math.inf,
    )
    return _VARIABLE.sub(r"$\g<0>", text)


def _hard_space(text: str) -> str:
    """Point out what text pasted from a web page may hide."""
    before, found, _ = text.partition("\N{NO-BREAK SPACE}")
    line = before.count("\n") + 1
    return found and f" Line {line} has a non-breaking space; type a plain one."
