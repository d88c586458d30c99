"""Labels and weights that expressions compute, and the columns that give a label away."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import pyarrow as pa

from treemill.errors import ConfigError
from treemill.ingest.dataset.checks import leak_error
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.dataset.expression_text import words
from treemill.ingest.dataset.expressions import define_among
from treemill.ingest.dataset.roles import Roles, check_role_types
from treemill.ingest.dataset.stream import RowStream
from treemill.ingest.schema import Derived, inputs_of
from treemill.ingest.sources.in_memory import check_outputs


def derive_roles(
    dataset: Dataset, labels: Mapping[str, str], weight: str | None, coming: Collection[str]
) -> tuple[Dataset, list[Derived]]:
    """Return `dataset` with labels by name and a weight, if given, in place of those that it has.

    The caller adds the returned steps to the streams. `coming` names the features
    that are about to be derived.
    """
    if not labels and weight is None:
        return dataset, []
    train, schema = dataset.streams[0], dataset.schema
    if labels and (train.folds or train.held_out):
        raise ConfigError("Split stratifies by the label. Put it after the Transform with label.")
    check_outputs(len(labels), "label")
    derived = {*coming, *(column.name for column in schema.derived)}
    types, steps = dict(train.types), []
    weights = {} if weight is None else {weight: weight}
    for role, expressions in (("label", labels), ("weight", weights)):
        for name, expression in expressions.items():
            taken = {*types, *derived, *schema.names}
            while name == expression and name in taken:
                name = f"({name})"
            if not name or name in taken:
                raise ConfigError(
                    f"Transform cannot call a label {name!r}, which is a column already or is no "
                    "name. Choose another."
                )
            _check_inputs(role, expression, derived, train)
            step, types[name] = define_among(name, expression, types, train.source.name)
            steps.append(step)
    names = [step.name for step in steps]
    roles = replace(
        train.roles,
        labels=tuple(names[: len(labels)]) or train.roles.labels,
        weight=train.roles.weight if weight is None else names[-1],
    )
    check_role_types(roles, types)
    computed = {name: types[name] for name in names}
    streams = tuple(_with_roles(own, train.roles, roles, computed) for own in dataset.streams)
    recipes = (*schema.derived_roles, *steps)
    sources = dataset.label_inputs
    if labels:
        # A label that is replaced, too, is unknown when predicting.
        sources |= {*inputs_of(recipes, roles.labels), *train.roles.labels} - dataset.listed
    if leaked := sources.intersection(schema.inputs).intersection(
        name for column in schema.derived for name, _ in column.inputs
    ):
        raise leak_error(min(leaked), "a derived feature reads")
    schema = replace(
        schema,
        features=tuple(own for own in schema.features if own.name not in sources),
        labels=roles.labels,
        weight=schema.weight if weight is None else roles.weight,
        derived_roles=recipes,
    )
    return replace(dataset, schema=schema, streams=streams, label_inputs=sources), steps


def _check_inputs(role: str, expression: str, derived: Collection[str], train: RowStream) -> None:
    for word in words(expression):
        if word in derived or word in train.arrays:
            raise ConfigError(
                f"The {role} {expression!r} reads {word!r}, which is a derived feature or an "
                f"array. Compute the {role} from the source's own columns, as they are stored."
            )


def _with_roles(
    stream: RowStream, before: Roles, after: Roles, types: Mapping[str, pa.DataType]
) -> RowStream:
    roles = stream.roles
    for role in ("labels", "weight"):
        own, old, new = (getattr(of, role) for of in (roles, before, after))
        if old != new and own and own != old:
            raise ConfigError(
                f"The validation set {stream.name!r} has its own {role}, and Transform derives "
                "those of every set. Leave it out of that set's Read."
            )
        roles = roles if old == new else replace(roles, **{role: new})
    return replace(stream, roles=roles, role_types={**stream.role_types, **types})
