"""A pipeline's stages, those within branches included, in the order in which they run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from treemill.errors import ConfigError
from treemill.pipelines.branch import Branch
from treemill.pipelines.catalog import stages_between
from treemill.stage import Stage, describe_types

Position: TypeAlias = tuple[int | str, ...]
"""A stage's index; within a Branch, followed by the list's name and the index there, and so on."""


@dataclass(frozen=True)
class Step:
    """One stage. Other steps are known by their indices. A Branch comes after its lists."""

    stage: Stage
    position: Position
    inputs: tuple[int, ...]
    """The step whose output it takes, if any; for a Branch, the last of each list."""
    after: tuple[int, ...]
    """The steps that come just before it. They are its inputs, unless one keeps its own."""

    @property
    def name(self) -> str:
        """What the record calls it, as in 'small: Train'."""
        return ": ".join([*map(str, self.position[1::2]), type(self.stage).__name__])


class OrderError(ConfigError):
    """A stage cannot stand where it does."""

    def __init__(self, message: str, position: Position = (0,)) -> None:
        super().__init__(message)
        self.position = position


def steps_of(stages: Sequence[Stage]) -> list[Step]:
    """Return the steps, or raise the `OrderError` of the first stage that is out of place."""
    if not stages:
        raise OrderError("A pipeline needs at least one stage. Begin with Read.")
    steps: list[Step] = []
    _add(steps, stages, (), ())
    return steps


def _add(
    steps: list[Step], stages: Sequence[Stage], within: Position, after: tuple[int, ...]
) -> int:
    """Append the steps of one list, and return the index of its last."""
    for index, stage in enumerate(stages):
        position = (*within, index)
        if not isinstance(stage, Stage):
            raise OrderError(
                f"Stage {index + 1} is {stage!r:.80}, not a stage. Pass stages one by one, as in "
                "Pipeline(Read(...), Bin()).",
                position,
            )
        if isinstance(stage, Branch):
            lists = stage.branches.items()
            inputs = after = tuple(
                _add(steps, own, (*position, name), after) for name, own in lists
            )
        else:
            inputs = _inputs(steps, stage, after)
            if fault := _fault(stage, steps, inputs):
                where = "".join(f"In the branch {name!r}: " for name in within[-1:])
                raise OrderError(where + fault, position)
        steps.append(Step(stage, position, inputs, after))
        after = (len(steps) - 1,)
    return after[0]


def _inputs(steps: list[Step], stage: Stage, after: tuple[int, ...]) -> tuple[int, ...]:
    """Look back, past the stages that keep their inputs, for an output that `stage` takes."""
    found = after
    while found and not issubclass((step := steps[found[0]]).stage.gives, stage.takes):
        if not step.stage.keeps_input:
            return after
        found = step.inputs
    return found if found or issubclass(type(None), stage.takes) else after


def _fault(stage: Stage, steps: list[Step], inputs: tuple[int, ...]) -> str | None:
    before = steps[inputs[0]] if inputs else None
    given = before.stage.gives if before else type(None)
    if not issubclass(given, stage.takes):
        source = "it comes first"
        if before:
            source = f"{type(before.stage).__name__} before it gives {describe_types(given)}"
        missing = stages_between(given, stage)
        remedy = f"Put {' and '.join(missing)} before it." if missing else "Reorder the stages."
        return f"{type(stage).__name__} takes {describe_types(stage.takes)}, but {source}. {remedy}"
    if before and isinstance(before.stage, Branch):
        gives = (steps[end].stage.gives for end in before.inputs)
        if fault := stage.branches_fault(dict(zip(before.stage.branches, gives, strict=True))):
            return fault
    if fault := _origin_fault(stage, steps, inputs):
        return fault
    if stage.is_gate() and (origin := _origin(steps, inputs)):
        for step in steps:
            if step.stage.replaced_folders() and _origin(steps, step.inputs) == origin:
                gate, writer = type(stage).__name__, type(step.stage).__name__
                return (
                    f"{gate}'s gate comes after {writer} has written. Put {gate} before {writer}."
                )
    return stage.input_fault(given)


def _origin_fault(stage: Stage, steps: list[Step], inputs: tuple[int, ...]) -> str | None:
    """What suits none of some branches cannot suit a stage that is like them."""
    if not (origin := _origin(steps, inputs)):
        return None
    maker = steps[origin[0]]
    if maker.stage.is_like_branches and isinstance((fork := steps[maker.inputs[0]]).stage, Branch):
        faults = [_origin_fault(stage, steps, (end,)) for end in fork.inputs]
        if all(faults):
            return faults[0]
    return stage.origin_fault(maker.stage)


def _origin(steps: list[Step], inputs: tuple[int, ...]) -> tuple[int, ...]:
    """Look back, past the stages that hand on what they were given, for the one that made it."""
    while inputs and not isinstance(stage := steps[inputs[0]].stage, Branch):
        if not steps[inputs[0]].inputs or not (
            stage.keeps_input or issubclass(stage.gives, stage.takes)
        ):
            break
        inputs = steps[inputs[0]].inputs
    return inputs
