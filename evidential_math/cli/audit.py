"""``evidential audit``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .._files import require_writable
from ._options import BadInput, Device, Json, Out, Seed, folder, load, usable


def _reading(text: str, **options: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Reading the table", **options)


def _training(text: str, **options: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Training", **options)


def audit(
    data: Annotated[Path, typer.Argument(help="A CSV file with a header, of at most 100 MB.")],
    target: Annotated[str, typer.Option(help="The column to predict.")],
    task: Annotated[
        str | None,
        typer.Option(help="classification, regression or counts. By default the target decides."),
    ] = None,
    save_remedy: Annotated[
        Path | None, typer.Option(help="An .npz file for the network fitted to the reference.")
    ] = None,
    ignore: Annotated[list[str] | None, _reading("A column to leave out; repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, _reading("A column whose numbers are labels; repeatable.")
    ] = None,
    missing: Annotated[list[str] | None, _reading("A word for no value; repeatable.")] = None,
    separator: Annotated[
        str | None, _reading("Between cells. By default, as in the header.")
    ] = None,
    decimal: Annotated[str | None, _reading("The decimal mark: a point or a comma.")] = None,
    thousands: Annotated[str | None, _reading("The mark between groups of digits.")] = None,
    encoding: Annotated[str, _reading("Such as cp1252 or utf-16.")] = "utf-8-sig",
    skip_rows: Annotated[int, _reading("Lines above the header.", min=0)] = 0,
    entropy_weight: Annotated[
        list[float] | None, _training("A λ to try in place of 0.001, 0.01 and 0.1; repeatable.")
    ] = None,
    members: Annotated[int, _training("Networks in the reference.", min=10)] = 100,
    epochs: Annotated[int | None, _training("By default, validation rows decide.", min=1)] = None,
    learning_rate: Annotated[float, _training("Adam's.")] = 2e-3,
    max_rows: Annotated[int, _training("The most rows to train on.", min=50)] = 3000,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Out = Path("evidential-results/audit"),
    as_json: Json = False,
) -> None:
    """Test whether evidential uncertainty is faithful on your own table."""
    package = load("audit.table")
    columns = {"categorical": categorical or (), "ignore": ignore or ()}
    weights = {"entropy_weights": entropy_weight} if entropy_weight else {}
    if save_remedy is not None and save_remedy.suffix != ".npz":  # it must not replace the table
        raise BadInput(f"--save-remedy must name an .npz file, got {save_remedy}")
    try:
        table = package.read_table(
            data,
            separator=separator,
            decimal=decimal,
            thousands=thousands,
            encoding=encoding,
            skip_rows=skip_rows,
            missing=missing or (),
            **columns,
        )
        folder(out)
        if save_remedy is not None:
            require_writable(save_remedy)
        found = package.audit(
            table,
            target.strip(),
            task=task,
            members=members,
            epochs=epochs,
            learning_rate=learning_rate,
            max_rows=max_rows,
            seed=seed,
            device=usable(device),
            progress=True,
            **columns,
            **weights,
        )
    except ValueError as error:
        raise BadInput(str(error)) from None
    found.write(out)
    if save_remedy is not None:
        found.remedy.save(save_remedy)
    load("audit.table.report").announce(found.results, out, as_json)
    if save_remedy is not None:
        typer.echo(f"Wrote {save_remedy}", err=as_json)
