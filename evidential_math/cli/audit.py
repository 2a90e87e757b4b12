"""``evidential audit``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .._files import require_writable
from . import _table
from ._options import BadInput, Device, Json, Out, Seed, folder, load, usable


def _training(text: str, **options: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Training", **options)


def audit(
    data: Annotated[Path, typer.Argument(help=_table.FORMATS)],
    target: Annotated[str, typer.Option(help="The column to predict.")],
    task: _table.Task = None,
    group: Annotated[
        str | None, typer.Option(help="A column that marks rows of one subject, such as a patient.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="A column of dates or numbers; the latest rows are held out.")
    ] = None,
    calibrate_by: Annotated[
        str | None, typer.Option(help="A column of labels, such as sites, to cover one by one.")
    ] = None,
    save_recommended: Annotated[
        Path | None, typer.Option(help="An .npz file for the model to deploy, if there is one.")
    ] = None,
    save_remedy: Annotated[
        Path | None, typer.Option(help="An .npz file for the network fitted to the reference.")
    ] = None,
    ignore: _table.Ignore = None,
    categorical: _table.Categorical = None,
    missing: _table.Missing = None,
    separator: _table.Separator = None,
    decimal: _table.Decimal = None,
    thousands: _table.Thousands = None,
    encoding: _table.Encoding = "utf-8-sig",
    skip_rows: _table.SkipRows = 0,
    header: _table.Header = None,
    sheet: _table.Sheet = None,
    date_format: Annotated[str | None, _table.reading("Of --time, such as %d/%m/%Y.")] = None,
    entropy_weight: Annotated[
        list[float] | None, _training("A λ to try in place of 0.001, 0.01 and 0.1; repeatable.")
    ] = None,
    members: Annotated[int, _training("Networks in the reference.", min=10)] = 100,
    epochs: Annotated[int | None, _training("By default, validation rows decide.", min=1)] = None,
    learning_rate: Annotated[float, _training("Adam's, which then falls to 0.")] = 2e-3,
    max_rows: Annotated[int, _training("The most rows to train on.", min=50)] = 3000,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Out = Path("evidential-results/audit"),
    as_json: Json = False,
) -> None:
    """Find out what to deploy on your table, and whether evidential uncertainty is faithful."""
    options, package = _table.how_to_read(locals()), load("audit.table")
    columns: dict[str, Any] = {"categorical": categorical or (), "ignore": ignore or ()}
    weights = {"entropy_weights": entropy_weight} if entropy_weight else {}
    wanted = {"remedy": save_remedy, "recommended": save_recommended}
    paths = {name: path for name, path in wanted.items() if path is not None}
    for name, path in paths.items():
        if path.suffix != ".npz":  # it must not replace the table
            raise BadInput(f"--save-{name} must name an .npz file, got {path}")
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise BadInput("--save-remedy and --save-recommended must name different files")
    try:
        # Names of groups are labels whatever they look like, and so are dates with a format.
        texts = [*columns["ignore"], *filter(None, [group, date_format and time])]
        table = package.read_table(data, **options, **columns | {"ignore": texts})
        folder(out)
        require_writable(*paths.values())
        found = package.audit(
            table,
            target.strip(),
            group=group,
            time=time,
            date_format=date_format,
            calibrate_by=calibrate_by,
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
    lines = []
    for name, path in paths.items():
        if model := getattr(found, name):
            model.save(path)
        lines.append(
            f"Wrote {path}" if model else f"Nothing is recommended, so {path} is not written"
        )
    found.announce(out, as_json)
    for line in lines:
        typer.echo(line, err=as_json)
