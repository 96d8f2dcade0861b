"""What `torch.compile(model, backend="transform_dsl", options={...})` takes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transform_dsl.errors import BadInput, did_you_mean, require_type
from transform_dsl.native import check_can_compile
from transform_dsl.pytorch.cache import DEFAULT_LIMIT, default_folder

if TYPE_CHECKING:
    from transform_dsl.dialects.builtin import Module
    from transform_dsl.recipe import Recipe


@dataclass(frozen=True)
class Options:
    recipe: Recipe | None = None  # by default, one is proposed for each graph
    params: Mapping[str, Any] | None = None
    algebraic: bool = False
    verify: bool = True
    threads: int | None = None  # by default, as many as PyTorch uses
    max_shapes: int = 16
    cache: Path | None = field(default_factory=default_folder)
    cache_limit: int = DEFAULT_LIMIT

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Options:
        """A recipe may be given by its name or path."""
        values, known = dict(given), [each.name for each in fields(cls)]
        for name in values.keys() - known:
            raise BadInput(f"there is no option {name!r}", fix=did_you_mean(name, known) or f"use {', '.join(known)}")
        for name, kind in {"algebraic": bool, "verify": bool, "max_shapes": int, "cache_limit": int}.items():
            require_type(values.get(name, kind()), kind, f"{kind.__name__} for the option {name}", "change its value")
        require_type(values.get("cache"), str | os.PathLike | None, "a folder for the option cache", "or give None")
        if values.get("cache") is not None:
            values["cache"] = Path(values["cache"]).expanduser().absolute()
        if values.get("threads") is not None:
            check_can_compile(values["threads"])
        if (recipe := values.get("recipe")) is not None:
            from transform_dsl.recipe import load_recipe, require_recipe

            values["recipe"] = recipe = load_recipe(recipe) if isinstance(recipe, str | os.PathLike) else recipe
            require_recipe(recipe)
            recipe.bind(values.get("params"))
            if values.get("algebraic"):
                raise BadInput("algebraic is for a proposed recipe, but a recipe is given", fix="drop one of the two")
        elif values.get("params"):
            raise BadInput("there are params, but no recipe", fix="give the option recipe too")
        return cls(**values)

    @property
    def schedule(self) -> object:
        """All that decides how a module is scheduled, as plain data."""
        recipe = self.recipe and (self.recipe.to_data(standalone=True), self.recipe.bind(self.params))
        return recipe, self.algebraic, self.verify

    def scheduled(self, module: Module) -> Module:
        from transform_dsl.application import apply
        from transform_dsl.proposing import propose

        recipe = self.recipe or propose(module, self.algebraic)
        return apply(recipe, module, self.params, "final" if self.verify else "none").module
