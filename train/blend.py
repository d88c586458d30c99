"""The Blend stage."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator

from treemill.context import Context
from treemill.errors import ConfigError, suggestion, warn
from treemill.ingest.schema import Schema
from treemill.markup import first_few
from treemill.stage import Stage, describe_types
from treemill.train.model.model import Model
from treemill.train.tuning.blending import blended
from treemill.version import __version__

Weight = Annotated[float, Field(ge=0, le=1e30, allow_inf_nan=False)]


class Blend(Stage):
    """Join models of one schema into one, whose raw score is the weighted mean of theirs."""

    takes: ClassVar[type] = Mapping
    gives: ClassVar[type] = Model
    is_like_branches: ClassVar[bool] = True
    code_version: ClassVar[str] = __version__

    weights: dict[str, Weight] | tuple[Weight, ...] | None = None
    """A weight for each model, by name or in order. By default they weigh the same."""

    @field_validator("weights")
    @classmethod
    def _some_weight(cls, weights: Any) -> Any:
        if weights is not None and not any(
            weights.values() if isinstance(weights, dict) else weights
        ):
            raise ValueError("give some model a weight above 0")
        return weights

    def apply(self, value: Mapping[str, Model], context: Context) -> Model:
        if fault := self.branches_fault({name: type(own) for name, own in value.items()}):
            raise ConfigError(fault)
        alphas = {
            own.metric_settings["alpha"]
            for own in value.values()
            if (own.objective, own.outputs) == ("quantile", 1)
        }
        if len(alphas) > 1 and context.collective.rank == 0:
            warn(
                f"Blend joins the quantiles {first_few(sorted(alphas))}, and their mean is none of "
                "those. To serve each, end each branch with its own Export."
            )
        return blended(
            {str(name): own for name, own in value.items()}, self._weights(map(str, value))
        )

    def branches_fault(self, gives: Mapping[str, type]) -> str | None:
        if not gives:
            return "Blend was given no models. Put a Branch before it."
        for name, kind in gives.items():
            if not issubclass(kind, Model):
                return (
                    f"Blend takes models, but {name!r} is {describe_types(kind)}. End that branch "
                    "with Train or Tune."
                )
        weights, names = self.weights, list(map(str, gives))
        if isinstance(weights, tuple) and len(weights) != len(names):
            return f"Blend has {len(weights)} weights for {len(names)} models. Give one for each."
        if isinstance(weights, dict) and (wrong := weights.keys() - set(names)):
            hint = suggestion(min(wrong), names) or f" Choose among {', '.join(names)}."
            return f"Blend's weights name {min(wrong)!r}, which is no branch.{hint}"
        if isinstance(weights, dict) and (lacking := set(names) - weights.keys()):
            return f"Blend's weights lack {min(lacking)!r}. Give it a weight, which may be 0."
        return None

    def check_ahead(self, schema: Schema | None, context: Context) -> Schema | None:
        return schema

    def _weights(self, names: Iterable[str]) -> dict[str, float]:
        if isinstance(self.weights, tuple):
            return dict(zip(names, self.weights, strict=True))
        return self.weights or dict.fromkeys(names, 1.0)
