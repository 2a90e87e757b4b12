"""The options and checks that subcommands share."""

import importlib
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from .._reporting import results

Quick = Annotated[bool, typer.Option("--quick", help="Fewer examples and draws.")]
Thorough = Annotated[bool, typer.Option("--thorough", help="Many more examples and draws.")]
Seed = Annotated[int, typer.Option(min=0, help="Seeds every random choice.")]
Device = Annotated[str, typer.Option(help="Where the library computes: cpu, cuda, cuda:1, ...")]
Out = Annotated[Path, typer.Option(help="The folder for report.html and results.json.")]
Json = Annotated[bool, typer.Option("--json", help="Print results.json alone on stdout.")]
Labels = Annotated[
    str | None,
    typer.Option(
        help="The law of the labels: categorical:P0,P1,..., bernoulli:P, "
        "negative-binomial:MEAN,VARIANCE, poisson:MEAN, log-normal:MU,SIGMA, normal:MEAN,SD or "
        "student-t:DF."
    ),
]


class BadInput(Exception):
    """Ends the command with its message, in one line, and the status 2."""

    def format_message(self) -> str:
        return str(self)


def load(module: str) -> Any:
    return importlib.import_module(f"evidential_math.{module}")


def usable(device: str, dtype: torch.dtype = torch.float64) -> str:
    try:
        torch.ones(1, dtype=dtype, device=device).item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise typer.BadParameter(f"cannot use {device!r}: {cause}", param_hint="--device") from None
    return device


def verification_settings(quick: bool, thorough: bool, seed: int, device: str) -> Any:
    if quick and thorough:
        raise typer.BadParameter("it cannot be combined with --quick", param_hint="--thorough")
    level = "quick" if quick else "thorough" if thorough else "default"
    return load("verification.claim").Settings(level, seed, usable(device))


def folder(out: Path) -> Path:
    """Make the folder and try to write in it, before the work, so that a bad path costs nothing."""
    try:
        results.prepare(out)
    except OSError as error:
        name = Path(error.filename).name
        raise BadInput(f"cannot write in {out}: {name}: {error.strerror}") from None
    return out
