"""``evidential verify``."""

from pathlib import Path
from typing import Annotated

import typer

from ._options import Device, Json, Out, Quick, Seed, Thorough, folder, load, verification_settings


def verify(
    pattern: Annotated[str, typer.Argument(help="Part of a claim's id, or a glob.")] = "*",
    quick: Quick = False,
    thorough: Thorough = False,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Out = Path("evidential-results/verify"),
    as_json: Json = False,
    list_only: Annotated[bool, typer.Option("--list", help="Only list the claims.")] = False,
) -> None:
    """Give a verdict on each claim of the paper and each closed form of the library."""
    settings = verification_settings(quick, thorough, seed, device)
    try:
        claims = load("verification.runner").select(pattern)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="PATTERN") from None
    if list_only:
        print("\n".join(claim.id for claim in claims))
    elif not load("verification.commands").verify(claims, settings, folder(out), as_json):
        raise typer.Exit(1)
