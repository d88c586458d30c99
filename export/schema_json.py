"""schema.json: how a client in any language encodes a row and reads a score."""

import json
import re
from collections.abc import Iterator
from typing import Any

from treemill.export.formats.lightgbm import feature_names
from treemill.export.formats.links import exported_link
from treemill.train.model.model import Model

NAME = "schema.json"

_INFINITY = re.compile(r"^( +-?)Infinity", re.MULTILINE)
_ENCODING = {
    "row": (
        "A row is one IEEE float32 for each entry of 'features', in that order. Take the column "
        "called 'name' and apply the rule for its 'kind'. Rounding is to nearest, ties to even."
    ),
    "missing": "A null or a NaN becomes NaN, whatever the kind. Never send 0 or -1 in its place.",
    "number": (
        "Round the value to float32. False is 0 and true is 1. Infinities are ordinary values, "
        "and a value beyond float32's range becomes one."
    ),
    "category": (
        "Send the value's position in 'categories', counting from 0, or NaN if it is not there. "
        "Text matches exactly, with no trimming, case folding or normalisation. Whole numbers "
        "match by value (false is 0, true is 1), and other numbers after rounding to float32."
    ),
    "time": (
        "Take the seconds since 1970-01-01T00:00:00Z, with their fraction, as a float64; subtract "
        "'origin'; round to float32. A time without a zone is UTC, and a date is its midnight."
    ),
    "duration": "Take the seconds, with their fraction, as a float64; round to float32.",
    "derived": (
        "A feature with an 'expression' is an input for the client to compute. 'derived' lists "
        "the Polars SQL expressions in the order in which they apply, with the columns that each "
        "reads. Encode the result by the feature's kind."
    ),
    "outputs": (
        "A model gives one score for each of 'output.names'. 'output.link' is the function that "
        "turns raw scores into predictions. The exported files apply it themselves if "
        "'output.link_is_applied'; otherwise the client must. With two 'output.classes' and one "
        "score, it is the probability of the second class."
    ),
    "offsets": (
        "'output.offsets' lists the columns that training added to the raw scores: one for all "
        "outputs, or one for each. No exported file adds them, so the client must, before the "
        "link. Where the link is applied already: multiply an exp prediction by exp(offset), "
        "multiply the odds of a sigmoid by it, or multiply each softmax probability by it and "
        "divide by their new sum."
    ),
}
_STATISTICS = {
    "row": (
        "A row is one IEEE float32 for each entry of 'features', in that order, and then one for "
        "each of the 'columns' of each entry of 'statistics'. For a feature, take the column "
        "called 'name' and apply the rule for its 'kind'. Rounding is to nearest, ties to even."
    ),
    "statistics": (
        "'sources' gives the positions of one or two of the 'features'. A feature's number is "
        "what the row holds for it plus 1, or 0 if that is NaN. With one source, its number is the "
        "line to take. With two, the line is the position at which 'first' and 'second' hold "
        "their numbers, or the length of those lists if there is none. Lines count from 0. Each "
        "column's value is at that line of its 'values', rounded to float32."
    ),
}
_NESTED = {
    "nested": (
        "A feature with a 'path' is no column of its own. Take the column that the path names "
        "first, and then in turn the field of that struct for each further name. If the feature "
        "has an 'item', the result is a list, which must have exactly 'length' values: take the "
        "one at position 'item', counting from 0. A null struct or list is a null for all that is "
        "inside it. Then apply the rule for the feature's 'kind'."
    ),
}


def render(model: Model) -> str:
    """Return the document."""
    schema = model.schema.to_json()
    names = feature_names(model.columns)
    for feature, name in zip(schema["features"], names, strict=False):
        feature["lightgbm_name"] = name
        # None of these bears on a client's encoding.
        for key in ("order", "present", "exact", "binned", "dropped"):
            feature.pop(key, None)
    document: dict[str, Any] = {
        "format": "treemill schema",
        "version": 1,
        "fingerprint": model.fingerprint,
        "encoding": _ENCODING,
        "output": {
            "objective": model.objective,
            "names": model.output_names,
            "classes": model.classes,
            "link": model.link,
            "link_is_applied": exported_link(model) == model.link,
            "offsets": model.schema.offsets,
        },
        "features": schema["features"],
        "derived": schema["derived"],
    }
    if model.link == "sort":
        document["encoding"] = _ENCODING | {
            "sort": "The link 'sort' puts a row's scores in rising order."
        }
    if model.statistics:
        # A client of version 1 would send rows that are too short, so this is another version.
        document |= {"version": 2, "encoding": document["encoding"] | _STATISTICS}
        document["statistics"] = list(_statistics(model, names[len(model.cuts) :]))
    if model.schema.nested:
        # An earlier client would look for columns with the features' names.
        document |= {"version": 3, "encoding": document["encoding"] | _NESTED}
    # JSON has no infinity, which a category may be, but readers round this number to it.
    return _INFINITY.sub(r"\g<1>1e999", json.dumps(document, indent=2)) + "\n"


def _statistics(model: Model, lightgbm_names: list[str]) -> Iterator[dict[str, Any]]:
    names = iter(lightgbm_names)
    for own in model.statistics:
        columns = zip(own.names(model.schema), own.values.T.tolist(), strict=True)
        entry: dict[str, Any] = {"sources": own.sources}
        if len(own.sources) == 2:
            entry |= {
                "first": (own.keys >> 32).tolist(),
                "second": (own.keys & 0xFFFFFFFF).tolist(),
            }
        yield entry | {
            "columns": [
                {"name": name, "lightgbm_name": next(names), "values": values}
                for name, values in columns
            ]
        }
