"""What `treemill inspect` shows of a model."""

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from treemill.train.model.model import Model
from treemill.train.model.summary import counted, leading_features

_MOST_SHOWN = 100


def describe_model(model: Model) -> Group:
    """Return the model's summary, its features by gain, and the expressions that it carries."""
    schema, gains = model.schema, leading_features(model)
    names = (Column(title, overflow="fold") for title in ("Feature", "Type", "Treated as"))
    table = Table(*names, Column("Gain", justify="right"), box=None, pad_edge=False)
    for own in sorted(schema.features, key=lambda f: -gains.get(f.name, 0))[:_MOST_SHOWN]:
        kind = counted(len(own.categories), "category") if own.kind == "category" else own.kind
        name = own.name if own.name.isprintable() else repr(own.name)
        table.add_row(*map(Text, (name, own.dtype, kind, f"{gains.get(own.name, 0):.1f}%")))
    rest = len(schema.features) - _MOST_SHOWN
    notes = [f"The table leaves out {counted(rest, 'feature')} of less gain."] * (rest > 0)
    notes += [
        f"{own.name!r} is computed as {own.expression!r}."
        for own in (*schema.derived, *schema.derived_roles)
        if own.name != own.expression
    ]
    notes += [f"Training weighed its rows by {schema.weight!r}."] * (schema.weight is not None)
    summary = Text(f"{model}\n", no_wrap=True, overflow="ignore")
    return Group(summary, table, *(Text(f"- {own}") for own in (*notes, *schema.losses)))
