"""``evidential accuracy``."""

from pathlib import Path

import typer

from ._options import Device, Json, Out, Quick, Seed, Thorough, folder, load, verification_settings


def accuracy(
    quick: Quick = False,
    thorough: Thorough = False,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Out = Path("evidential-results/accuracy"),
    as_json: Json = False,
) -> None:
    """Tabulate and plot the error of each closed form against mpmath."""
    settings = verification_settings(quick, thorough, seed, device)
    if not load("verification.commands").accuracy(settings, folder(out), as_json):
        raise typer.Exit(1)
