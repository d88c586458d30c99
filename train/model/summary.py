"""A model in a few lines, for a terminal, a notebook and the report."""

from collections import Counter

from treemill.markup import first_few, literal
from treemill.train.model.contents import ModelContents

_LEADERS = 5


def one_line(model: ModelContents) -> str:
    """Return the model's `repr`."""
    parts = [model.objective, *[counted(model.outputs, "output")] * (model.outputs > 1)]
    parts += [counted(len(model.schema.features), "feature"), counted(model.rounds, "round")]
    parts += [f"{name} {value}" for name, value in _metrics(model)]
    return f"<Model {model.fingerprint[:12]}: {', '.join(parts)}>"


def facts(model: ModelContents) -> list[tuple[str, str]]:
    """Return (heading, text) pairs."""
    forest = model.forest
    kinds = Counter(feature.kind for feature in model.schema.features)
    sizes = [
        counted(model.rounds, "round"),
        counted(forest.trees, "tree"),
        counted(int(forest.is_leaf.sum()), "leaf")
        + f" of {forest.width:,} values" * (forest.width > 1),
    ]
    leaders = list(leading_features(model).items())[:_LEADERS]
    lines = [
        ("Objective", model.objective),
        ("Predicts", first_few(model.schema.labels)),
        ("Offset", first_few(model.schema.offsets)),
        ("Classes", first_few(model.classes or ())),
        ("Features", ", ".join(counted(count, kind) for kind, count in kinds.items())),
        (
            "Statistics",
            counted(len(model.column_cuts) - len(model.cuts), "column") * bool(model.statistics),
        ),
        ("Trials", _trials(model)),
        ("Size", ", ".join(sizes)),
        *_metrics(model),
        ("Most gain", ", ".join(f"{literal(name)} {share:.0f}%" for name, share in leaders)),
        ("Fingerprint", model.fingerprint),
    ]
    return [(heading, text) for heading, text in lines if text]


def aligned(title: str, lines: list[tuple[str, str]]) -> str:
    """Return (heading, text) pairs as two columns under `title`."""
    width = max(len(heading) for heading, _ in lines)
    return "\n".join([title, *(f"  {heading:{width}}  {text}" for heading, text in lines)])


def leading_features(model: ModelContents) -> dict[str, float]:
    """Return the percentage of the total gain of each feature that has any, the largest first."""
    gains = {name: gain for name, gain in model.feature_importance().items() if gain > 0}
    total = sum(gains.values())
    return {name: 100 * gains[name] / total for name in sorted(gains, key=lambda n: -gains[n])}


def counted(count: int, noun: str) -> str:
    """Return '1 tree' or '2,000 trees'."""
    plural = {"leaf": "leaves", "category": "categories"}.get(noun, f"{noun}s")
    return f"{count:,} {noun if count == 1 else plural}"


def _trials(model: ModelContents) -> str:
    trials = model.tuning.trials if model.tuning else ()
    return f"{len(trials)}, of which {sum(own.weight > 0 for own in trials)} blended" * bool(trials)


def _metrics(model: ModelContents) -> list[tuple[str, str]]:
    return [
        (f"{name} {metric}", f"{value:.6g}")
        for name, metrics in (*model.metrics.items(), ("evaluation", model.evaluation or {}))
        for metric, value in metrics.items()
    ]
