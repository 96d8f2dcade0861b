import pkgutil
from importlib import import_module

from transform_dsl.recipe.mlir.rules.handles import MlirRules

for _module in pkgutil.iter_modules(__path__):  # each registers its rules
    import_module(f"{__name__}.{_module.name}")

__all__ = ["MlirRules"]
