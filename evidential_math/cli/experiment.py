"""``evidential experiment``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ._options import BadInput, Device, Json, Seed, load, usable


class _Preset(StrEnum):
    quick = "quick"
    paper = "paper"
    published = "published"


_NAMES = (
    "classification, distance, classification-convergence, regression, regression-convergence "
    "(Figures 2 to 6), or all for those five; counts, multiclass, multivariate, scaling."
)
_PRESET = "A small version, the paper's text, or what the authors' files show was run."
_OUT = "The folder for the results, which a second run resumes."


def experiment(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help=_NAMES)],
    preset: Annotated[_Preset, typer.Option(help=_PRESET)] = _Preset.quick,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Annotated[
        Path | None, typer.Option(help=_OUT, show_default="evidential-results/experiment-PRESET")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, help="Local processes.", show_default="one for each core, or 1 on a GPU"
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask cluster instead.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run the paper's experiments, or others like them, and draw their figures."""
    out = out or Path(f"evidential-results/experiment-{preset}")
    try:
        document = load("experiments.studies").run_experiment(
            *names,
            out=out,
            preset=preset.value,
            seed=seed,
            device=usable(device),
            jobs=jobs or (-1 if device == "cpu" else 1),
            scheduler=scheduler,
            progress=True,
        )
    except (FloatingPointError, ImportError, ValueError) as error:
        raise BadInput(str(error)) from None
    load("experiments.studies.report").announce(document, out, as_json)
