"""The `evidential` command. Each subcommand loads what it needs only when it is called."""

import importlib
import sys
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

Quick = Annotated[bool, typer.Option("--quick", help="Fewer examples and draws.")]
Thorough = Annotated[bool, typer.Option("--thorough", help="Many more examples and draws.")]
Seed = Annotated[int, typer.Option(min=0, help="Seeds every random choice.")]
Device = Annotated[str, typer.Option(help="Where the library computes: cpu, cuda, cuda:1, ...")]
Out = Annotated[Path, typer.Option(help="The folder for report.html and results.json.")]
Json = Annotated[bool, typer.Option("--json", help="Print results.json alone on stdout.")]


@app.callback()
def _commands() -> None:
    """Check the mathematics of evidential deep learning, and this library's closed forms."""


@app.command()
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
    settings = _settings(quick, thorough, seed, device)
    try:
        claims = _verification("runner").select(pattern)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="PATTERN") from None
    if list_only:
        print("\n".join(claim.id for claim in claims))
    elif not _verification("commands").verify(claims, settings, _folder(out), as_json):
        raise typer.Exit(1)


@app.command()
def accuracy(
    quick: Quick = False,
    thorough: Thorough = False,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Out = Path("evidential-results/accuracy"),
    as_json: Json = False,
) -> None:
    """Tabulate and plot the error of each closed form against mpmath."""
    settings = _settings(quick, thorough, seed, device)
    if not _verification("commands").accuracy(settings, _folder(out), as_json):
        raise typer.Exit(1)


def _verification(module: str) -> Any:
    return importlib.import_module(f"evidential_math.verification.{module}")


def _settings(quick: bool, thorough: bool, seed: int, device: str) -> Any:
    if quick and thorough:
        raise typer.BadParameter("it cannot be combined with --quick", param_hint="--thorough")
    try:
        torch.ones(1, dtype=torch.float64, device=device).item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise typer.BadParameter(f"cannot use {device!r}: {cause}", param_hint="--device") from None
    level = "quick" if quick else "thorough" if thorough else "default"
    return _verification("claim").Settings(level, seed, device)


def _folder(out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)  # before the work, so that a bad path costs nothing
    return out


def main() -> None:
    """Exit with 0 if all is as expected, 1 if a check failed, and 2 on bad usage or input."""
    try:
        sys.exit(app(standalone_mode=False))
    except typer.Abort:
        sys.exit(130)
    except Exception as error:
        if not isinstance(error, OSError) and not hasattr(error, "format_message"):
            raise
        print(f"evidential: {getattr(error, 'format_message', error.__str__)()}", file=sys.stderr)
        sys.exit(2)
