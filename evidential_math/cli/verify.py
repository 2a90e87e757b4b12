"""``evidential verify``."""

import os
import sys
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ._options import (
    BadInput,
    Device,
    Json,
    Out,
    Quick,
    Seed,
    Thorough,
    folder,
    load,
    verification_settings,
)


def verify(
    pattern: Annotated[
        str, typer.Argument(help="Part of a claim's id, a glob, or FILE.py with claims of yours.")
    ] = "*",
    quick: Quick = False,
    thorough: Thorough = False,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Out = Path("evidential-results/verify"),
    as_json: Json = False,
    list_only: Annotated[bool, typer.Option("--list", help="Only list the claims.")] = False,
) -> None:
    """Give a verdict on each claim of the paper and of the library, or on those in your file."""
    # SciPy's threads would only take the cores from the other workers, and a proof has more parts
    # than SymPy would remember. Each reads its setting as it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("SYMPY_CACHE_SIZE", "100000")
    settings = verification_settings(quick, thorough, seed, device)
    with ExitStack() as stack:
        if pattern.endswith(".py"):
            files = load("verification.user_file")
            try:
                with redirect_stdout(sys.stderr):
                    claims = stack.enter_context(files.claims_in(pattern))
            except files.LoadError as error:
                raise BadInput(str(error)) from None
            check = partial(load("verification.commands").verify_file, pattern)
        else:
            try:
                claims = load("verification.runner").select(pattern)
            except ValueError as error:
                raise typer.BadParameter(str(error), param_hint="PATTERN") from None
            check = load("verification.commands").verify
        if list_only:
            print("\n".join(claim.id for claim in claims))
        elif not check(claims, settings, folder(out), as_json):
            raise typer.Exit(1)
