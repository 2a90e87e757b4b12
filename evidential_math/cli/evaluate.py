"""``evidential evaluate``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from . import _table
from ._options import BadInput, Json, Out, folder, load


def evaluate(
    predictions: Annotated[
        list[Path],
        typer.Argument(help="A table for each model, with the target and the parameters."),
    ],
    family: Annotated[
        list[str],
        typer.Option(
            help="With its columns: dirichlet (concentration_CLASS), beta (concentration1, "
            "concentration0), nig (gamma, nu, alpha, beta), gamma (concentration, rate), niw "
            "(loc_A, kappa, df, scale_A_B), categorical (probs_CLASS or logits_CLASS), bernoulli "
            "(probs), normal (loc, scale) or poisson (rate). Once, or once for each file."
        ),
    ],
    target: Annotated[list[str], typer.Option(help="The column of labels; for niw, each one.")],
    classes: Annotated[
        str, typer.Option(help="Such as cat,dog. By default, every CLASS that has a column.")
    ] = "",
    group: Annotated[
        str | None, typer.Option(help="A column of names, such as sites, to score one by one.")
    ] = None,
    ood: Annotated[
        list[Path] | None, typer.Option(help="Predictions on foreign inputs; once for each file.")
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(help="An .npz file of probs, rate or mean, members by rows.")
    ] = None,
    level: Annotated[float, typer.Option(help="The probability of the intervals and sets.")] = 0.9,
    missing: _table.Missing = None,
    separator: _table.Separator = None,
    decimal: _table.Decimal = None,
    thousands: _table.Thousands = None,
    encoding: _table.Encoding = "utf-8-sig",
    skip_rows: _table.SkipRows = 0,
    sheet: _table.Sheet = None,
    out: Out = Path("evidential-results/evaluate"),
    as_json: Json = False,
) -> None:
    """Score a trained model's predictions, from any framework, against held-out labels.

    The status is 0 if every check passed, and 1 if one failed or the rows are too few to tell.
    """
    options = _table.how_to_read(locals())
    folder(out)
    families = family * len(predictions) if len(family) == 1 else family
    for flag, values in ("--family", families), ("--ood", ood):
        if values and len(values) != len(predictions):
            raise BadInput(f"got {len(predictions)} files of predictions, and {len(values)} {flag}")
    names = [path.stem for path in predictions]
    names = names if len(set(names)) == len(names) else [str(path) for path in predictions]
    reading = load("evaluation.reading")
    reader, named = load("_tables.reading").TableReader, classes.split(",") if classes else []

    def read(paths: list[Path], labelled: bool) -> dict[str, Any]:
        columns = target, named, labelled, group if labelled else None
        return {
            name: reading.PredictionFile(reader(path, **options), kind, *columns)
            for name, path, kind in zip(names, paths, families, strict=False)
        }

    try:
        with load("_reporting.console").working("Reading and scoring"):
            files, foreign = read(predictions, True), read(ood or [], False)
            first, *others = files.values()
            same = (x.y.equal(first.y) and x.mask.equal(first.mask) for x in others)
            if not all(same) or any(
                (x.classes, x.groups) != (first.classes, first.groups) for x in others
            ):
                raise BadInput("the files need the same labels, classes and groups, in one order")
            if any({*x.classes} != {*first.classes} for x in foreign.values()):
                raise BadInput(f"the files of --ood must have the classes {first.classes[:12]}")
            unlabelled = int((~first.mask).sum())
            found = load("evaluation").evaluate(
                {name: file.prediction for name, file in files.items()},
                first.y,
                mask=first.mask if unlabelled else None,
                ood={name: file.prediction for name, file in foreign.items()},
                reference=reference and reading.read_reference(reference),
                level=level,
                groups=first.groups or None,
                classes=first.classes,
            )
    except ValueError as error:
        raise BadInput(str(error)) from None
    if unlabelled:
        found.results["cautions"].append(f"{unlabelled} rows have no label, and are left out.")
    found.write(out)
    found.announce(out, as_json)
    if found.verdict != "passed":
        raise typer.Exit(1)
