"""The claims. Importing a module of this package registers those that it defines."""

import importlib
import pkgutil

from ..claim import REGISTRY, Claim

PAPER = "theorem", "section", "appendix"  # how the ids of the paper's claims begin


def all_claims() -> list[Claim]:
    """Every claim: the theorems, the rest of the paper, related work, and the library's own."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    groups = (*PAPER, "extension", "literature", "closed-form")

    def position(claim: Claim) -> tuple[int, str]:
        matches = (i for i, group in enumerate(groups) if claim.id.startswith(group))
        return next(matches, len(groups)), claim.id

    return sorted(REGISTRY.values(), key=position)
