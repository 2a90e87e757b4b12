"""Keeps the import paths of earlier releases working, for code and for saved objects.

An old path gives the very module that the new one gives, and imports it only when it is used.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Old module: new module. The submodules of a package move with it. The package that held the old
# module must still exist, and call `forward`.
MOVED = {
    "evidential_math.families.factors": "evidential_math.families.normal_inverse_wishart.factors",
    "evidential_math.experiments.audit": "evidential_math.audit.table",
    "evidential_math.verification.loss_audit": "evidential_math.audit.loss",
    "evidential_math.verification.models": "evidential_math.verification.families",
}


def _new_name(name: str) -> str | None:
    if name in MOVED:
        return MOVED[name]
    package, _, child = name.rpartition(".")
    moved = _new_name(package) if package else None
    return moved and f"{moved}.{child}"


class _Redirect:
    """The finder and loader of the old paths."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        new = _new_name(name)
        return ModuleSpec(name, cls) if new and importlib.util.find_spec(new) else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        # The import system returns what it finds in `sys.modules`, not the module that it made.
        sys.modules[module.__name__] = importlib.import_module(str(_new_name(module.__name__)))


def forward(package: str) -> None:
    """Let the modules that have left a package be imported from it, and read as its attributes."""
    if _Redirect not in sys.meta_path:
        # First, or a moved package's submodules would be loaded a second time under the old name.
        sys.meta_path.insert(0, _Redirect)

    def __getattr__(name: str) -> ModuleType:
        if f"{package}.{name}" not in MOVED:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    vars(sys.modules[package])["__getattr__"] = __getattr__
