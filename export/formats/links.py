"""The links that LightGBM and Treelite can apply, and what users are told of one they cannot."""

from collections.abc import Iterator

from treemill.errors import warn
from treemill.export.formats.format import Caveat
from treemill.train.links import Link
from treemill.train.model.model import Model

_LOST_LINKS = {
    "exp": (
        "LightGBM and Treelite cannot apply exp to several outputs, so models exported to them, "
        "and to Triton, give raw scores; take exp of each output to get the prediction."
    ),
    "sort": (
        "LightGBM and Treelite cannot keep quantiles in order, so in models exported to them, and "
        "to Triton, they may cross; sort each row's outputs to get the prediction."
    ),
}


def exported_link(model: Model) -> Link:
    """Return the model's link if LightGBM and Treelite can apply it, and otherwise none."""
    return "identity" if model.link in _LOST_LINKS and model.outputs > 1 else model.link


def link_caveats(model: Model) -> Iterator[Caveat]:
    """Yield the warning for a model that is exported without its link."""
    if exported_link(model) != model.link:
        yield Caveat(_LOST_LINKS[model.link], warns=True)


def warn_of_lost_link(model: Model) -> None:
    """Warn if the exported model will give raw scores."""
    for caveat in link_caveats(model):
        warn(caveat.text)
