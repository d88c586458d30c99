"""Stages from their YAML definition."""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from treemill.errors import ConfigError, suggestion
from treemill.pipelines.branch import Branch
from treemill.pipelines.catalog import IMPORT_PATH, find_object, find_stage
from treemill.pipelines.definition.document import Document, Place
from treemill.pipelines.definition.plain_settings import replace_values
from treemill.pipelines.steps import OrderError, Position, steps_of
from treemill.stage import SettingError, Stage

_SHAPE = "a pipeline is `stages:` and then a list of stages, such as `- bin: {max_bin: 255}`."
_BRANCH_SHAPE = "a branch holds named lists of stages, such as `small: [{train: {num_leaves: 7}}]`."


@dataclass
class _Entry:
    place: Place
    kind: type[Stage]
    settings: dict[str, Any]
    branches: "dict[str, list[_Entry]]" = field(default_factory=dict)


def _all(entries: list[_Entry]) -> Iterator[_Entry]:
    """Yield the entries, and those within them."""
    for entry in entries:
        yield entry
        for own in entry.branches.values():
            yield from _all(own)


class Definition:
    """The stages of a YAML file, and the lines that they came from."""

    def __init__(
        self, path: Path, variables: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> None:
        self._document = Document(str(path), variables)
        self._overridden: dict[Place, str] = {}
        self._folder = path.parent
        self._entries = self._read_entries(self._document.read(path))
        self.variables = self._document.used
        for target, value in overrides.items():
            self._override(target, value)
        self.stages = tuple(self._build(entry) for entry in self._entries)
        try:
            steps_of(self.stages)
        except OrderError as error:
            place = self._entry_at(error.position).place[:-1] if self._entries else ("stages",)
            raise self._document.error(place, error) from None

    def locate(self, position: Position, message: str) -> str:
        """Name the line of the stage's setting that `message` quotes first, or else the stage's."""
        entry, quoted = self._entry_at(position), re.findall(r"'([^']*)'", message)[:1]
        for name, value in entry.settings.items():
            if quoted and quoted[0] in (value if isinstance(value, list | dict) else [value]):
                return self._locate(entry, name)
        return self._locate(entry, "")

    def _entry_at(self, position: Position) -> _Entry:
        entry = self._entries[int(position[0])]
        for name, index in zip(position[1::2], position[2::2], strict=True):
            entry = entry.branches[str(name)][int(index)]
        return entry

    def _locate(self, entry: _Entry, setting: str) -> str:
        place = (*entry.place, setting)
        return self._overridden.get(place) or self._document.locate(place)

    def _read_entries(self, root: Any) -> list[_Entry]:
        if not isinstance(root, dict):
            raise self._document.error((), _SHAPE)
        for key in root.keys() - {"stages"}:
            problem = (
                f"there is no section {key!r}.{suggestion(key, ['stages'])} In short, {_SHAPE}"
            )
            raise self._document.error((key,), problem)
        if not isinstance(root.get("stages"), list):
            raise self._document.error(("stages",), _SHAPE)
        return [self._read_entry(item, ("stages", i)) for i, item in enumerate(root["stages"])]

    def _read_entry(self, item: Any, place: Place) -> _Entry:
        item = {item: None} if isinstance(item, str) else item
        if not isinstance(item, dict) or len(item) != 1:
            raise self._document.error(
                place, "each item is one stage's name, with its settings indented beneath it."
            )
        ((name, settings),) = item.items()
        try:
            self._allow_imports(name)
            kind = find_stage(name)
        except ConfigError as error:
            raise self._document.error(place, error) from None
        if kind is Branch:
            return _Entry((*place, name), kind, {}, self._read_branches(settings, (*place, name)))
        if not isinstance(settings, dict):
            first = next(iter(kind.model_fields), "value")
            settings = {} if settings is None else {first: settings}
        return _Entry((*place, name), kind, settings)

    def _read_branches(self, lists: Any, place: Place) -> dict[str, list[_Entry]]:
        if not isinstance(lists, dict) or not lists:
            raise self._document.error(place, _BRANCH_SHAPE)
        for name, items in lists.items():
            if not isinstance(items, list) or not items:
                raise self._document.error((*place, name), _BRANCH_SHAPE)
        return {
            name: [self._read_entry(item, (*place, name, i)) for i, item in enumerate(items)]
            for name, items in lists.items()
        }

    def _override(self, target: str, value: Any) -> None:
        entries, (name, *keys) = self._entries, target.removeprefix("branch.").split(".")
        while (
            len(keys) > 1
            and len(lists := [e.branches[name] for e in _all(entries) if name in e.branches]) == 1
        ):
            entries, (name, *keys) = lists[0], keys
        stages = [entry for entry in _all(entries) if not entry.branches]
        names = [entry.kind.__name__.lower() for entry in stages]
        found = [entry for entry, own in zip(stages, names, strict=True) if own == name.lower()]
        found += [e for i, e in enumerate(entries) if name == str(i + 1) and not e.branches]
        if len(found) != 1 or not keys:
            hint = "" if found else suggestion(name, names)
            within = " Within a branch, put its name first." * (stages != entries)
            raise ConfigError(
                f"The override {target!r} does not name one stage's setting.{hint} Write it as "
                f"train.learning_rate, beginning with one of {', '.join(names)}, or with the "
                f"stage's position from 1.{within}"
            )
        settings = found[0].settings
        for key in keys[:-1]:
            if not isinstance(settings.get(key), dict):
                settings[key] = {}
            settings = settings[key]
        settings[keys[-1]] = value
        self._overridden[(*found[0].place, keys[0])] = f"The override {target!r}"

    def _build(self, entry: _Entry) -> Stage:
        if entry.branches:
            return Branch(
                **{name: [*map(self._build, own)] for name, own in entry.branches.items()}
            )
        settings, setting = dict(entry.settings), ""
        for name in entry.kind.name_settings:
            if type(settings.get(name)) is int:
                settings[name] = str(settings[name])
        try:
            for setting in entry.kind.function_settings:
                if setting in settings:
                    settings[setting] = replace_values(settings[setting], self._function)
            setting = ""
            stage = entry.kind(**settings)
        except ConfigError as error:
            setting = error.setting if isinstance(error, SettingError) else setting
            raise ConfigError(f"{self._locate(entry, setting)}: {error}") from None
        return stage if self._folder == Path() else stage.relative_to(self._folder)

    def _function(self, value: Any) -> Any:
        if not (isinstance(value, str) and IMPORT_PATH.fullmatch(value)):
            return value
        self._allow_imports(value)
        return find_object(value)

    def _allow_imports(self, name: str) -> None:
        """Let modules beside the file be found, last, so that they shadow nothing installed."""
        folder = str(self._folder.absolute())
        if IMPORT_PATH.fullmatch(name) and folder not in sys.path:
            sys.path.append(folder)
