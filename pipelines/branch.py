"""The Branch stage."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import InstanceOf, WithJsonSchema

from treemill.context import Context
from treemill.errors import ConfigError
from treemill.stage import Stage
from treemill.version import __version__


class Branch(Stage):
    """Give one input to several named lists of stages, and gather their outputs by name.

    In a pipeline, each stage within is checked, cached and resumed as any other is.
    """

    takes: ClassVar[type] = object
    gives: ClassVar[type] = dict
    code_version: ClassVar[str] = __version__

    branches: Annotated[dict[str, tuple[InstanceOf[Stage], ...]], WithJsonSchema({})]
    """Each list is given under its own name, as in `Branch(small=[...], large=[...])`."""

    def __init__(self, /, *unnamed: Any, **branches: Any) -> None:
        if unnamed or not branches:
            raise ConfigError("Name each of Branch's lists, as in Branch(small=[Train()], ...).")
        lists = {name: (own,) if isinstance(own, Stage) else own for name, own in branches.items()}
        for name, own in lists.items():
            if not (
                isinstance(own, list | tuple) and own and all(isinstance(s, Stage) for s in own)
            ):
                raise ConfigError(f"The branch {name!r} is {own!r:.80}. Give a list of stages.")
        super().__init__(branches=lists)

    def __repr__(self) -> str:
        lists = ", ".join(f"{name}={list(own)!r}" for name, own in self.branches.items())
        return f"Branch({lists})"

    def apply(self, value: Any, context: Context) -> Mapping[str, Any]:
        """Run the lists one after another. A pipeline runs their stages itself."""
        context, outputs = replace(context, checkpoints=None), {}
        for name, stages in self.branches.items():
            offered = [value]
            for stage in stages:
                given = next((own for own in offered if isinstance(own, stage.takes)), offered[0])
                offered = [stage.run_in(context, given), *offered * stage.keeps_input]
            outputs[name] = offered[0]
        return outputs

    def relative_to(self, folder: Path) -> Self:
        lists = {
            name: tuple(stage.relative_to(folder) for stage in stages)
            for name, stages in self.branches.items()
        }
        return self.model_copy(update={"branches": lists})

    def check_ahead(self, schema: Any, context: Context) -> Any:
        return schema

    def rehearse(self, dataset: Any, context: Context) -> Any:
        return dataset
