"""The mistakes that `Read` can see before any row is read: leaks, and sets that do not match."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from treemill.errors import ConfigError, DataError, warn
from treemill.ingest.dataset.stream import RowStream
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.arrow_types import family, is_all_missing


def check_leaks(given: Mapping[str, Any], features: Collection[str]) -> None:
    """Notice a role given as a Series or a frame whose name is also a feature's."""
    for role, value in given.items():
        names = getattr(value, "column_names", getattr(value, "columns", None))
        names = [getattr(value, "name", None)] if names is None else names
        for name in (str(name) for name in names if name is not None and str(name) in features):
            message = (
                f"The {role} is named {name!r}, and the column {name!r} is still a feature. Use "
                f"{role}={name!r} or exclude=[{name!r}], or list the features if that is meant."
            )
            if role == "label":
                raise DataError(message)
            warn(message)


def leak_error(name: str, use: str) -> ConfigError:
    """Return the error for a column that feeds both the label and a feature."""
    return ConfigError(
        f"The label is computed from {name!r}, which {use} too, so the model could read the label "
        f"off its input. If {name!r} is known when predicting, name it in Read's features, as in "
        f"features=['*', {name!r}]."
    )


def warn_of_repeated_files(train: Source, others: Sequence[RowStream]) -> None:
    """Warn of a file that is read twice, or that is held out and trained on as well."""
    paths = Counter(train.paths)
    if repeated := [path for path, count in paths.items() if count > 1]:
        message = f"{len(repeated)} file(s) are in the source twice, such as {repeated[0]}."
        warn(f"{message} Their rows count twice.")
    for stream in others:
        # The very same files are a way to ask for the training loss.
        own = set(stream.source.paths)
        if (shared := own & paths.keys()) and own != paths.keys():
            warn(
                f"{len(shared)} file(s) of the validation set {stream.name!r} are trained on too, "
                f"such as {min(shared)}. Give the source as a list or a glob without them."
            )


def check_kinds(source: Source, train: Source, names: Sequence[str]) -> None:
    """Refuse now, and not after a pass over the training rows, a feature of another kind."""
    for name in names:
        own, theirs = source.types[name], train.types[name]
        if own != theirs and family(theirs) not in (family(own), "null"):
            tables = source.tables(0, source.rows, [name])
            if not all(is_all_missing(table[name]) for table in tables):
                raise DataError(f"Column {name!r} is {own}, but {theirs} in training. Cast it.")


def check_roles(stream: RowStream, train: RowStream) -> None:
    """Refuse a validation set whose labels, query or offsets are unlike training's."""

    def counts(of: RowStream) -> dict[str, int]:
        roles = of.roles
        return {
            "label": len(roles.labels),
            "query": roles.query is not None,
            "offset": len(roles.offsets),
        }

    for (role, own), theirs in zip(counts(stream).items(), counts(train).values(), strict=True):
        if own != theirs:
            raise DataError(
                f"The rows have {own:d} {role} column(s), but the training rows have {theirs:d}. "
                f"Give them as valid=Read(source, {role}=...)."
            )
    for own_label, label in zip(stream.roles.labels, train.roles.labels, strict=True):
        if own_label != label and own_label in train.roles.labels:
            raise DataError(
                f"The labels are {list(stream.roles.labels)}, but {list(train.roles.labels)} in "
                "training. Give them in the same order."
            )
        own_type, dtype = stream.types[own_label], train.types[label]
        if (family(own_type) == "text") != (family(dtype) == "text"):
            raise DataError(
                f"The label {own_label!r} is {own_type}, but {dtype} in training. Use one type."
            )
