"""Whether each stage takes what the one before it gives."""

from collections.abc import Sequence

from treemill.export import Score
from treemill.pipelines.catalog import BUILT_IN
from treemill.stage import Stage, describe_types


def order_fault(stages: Sequence[Stage]) -> tuple[int, str] | None:
    """Return the position of the first stage that is out of place, and a message."""
    if not stages:
        return 0, "A pipeline needs at least one stage. Begin with Read."
    given: type = type(None)
    source = "it comes first"
    for index, stage in enumerate(stages):
        if not isinstance(stage, Stage):
            return index, (
                f"Stage {index + 1} is {stage!r:.80}, not a stage. Pass stages one by one, as in "
                "Pipeline(Read(...), Bin())."
            )
        name = type(stage).__name__
        if not issubclass(given, stage.takes):
            missing = _bridge(given, stage)
            remedy = f"Put {' and '.join(missing)} before it." if missing else "Reorder the stages."
            return index, f"{name} takes {describe_types(stage.takes)}, but {source}. {remedy}"
        if isinstance(stage, Score) and (
            fault := stage.model_fault(is_given_one=given is not type(None))
        ):
            return index, fault
        given, source = stage.gives, f"{name} before it gives {describe_types(stage.gives)}"
    return None


def _bridge(given: type, stage: Stage) -> list[str]:
    """Name the built-in stages that lead from `given` to what `stage` takes, if any do."""
    missing = []
    for kind in BUILT_IN.values():
        if issubclass(given, kind.takes) and kind.gives is not given:
            missing.append(kind.__name__)
            given = kind.gives
            if issubclass(given, stage.takes):
                return missing
    return []
