"""The functions from raw scores to predictions."""

from typing import Literal, TypeAlias

from treemill.device import Array, device_of

Link: TypeAlias = Literal["identity", "sigmoid", "softmax", "exp", "sort"]


def apply_link(link: Link, scores: Array) -> Array:
    """Turn raw `scores`, shaped (rows, outputs), into predictions in place, and return them."""
    if link != "identity":
        device_of(scores).native.apply_link(link, scores, scores.shape[1])
    return scores
