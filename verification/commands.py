"""What `evidential verify` and `evidential accuracy` do once their arguments are read."""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from evidential_math._reporting import console, results

from . import accuracy as measurements
from . import report, runner
from .claim import Claim, Settings
from .numerics import monte_carlo

_COLOURS = {"holds": "green", "qualified": "yellow", "refuted": "magenta", "inconclusive": "red"}
_SHORT = {"high-precision": "50 digits", "monte-carlo": "MC"}


def verify(claims: list[Claim], settings: Settings, out: Path, as_json: bool) -> bool:
    """Check the claims, write the results, and say whether all came out as expected."""
    running = console.progress(runner.run(claims, settings), "Checking claims", len(claims))
    finished = sorted(running, key=lambda result: claims.index(result.claim))
    document = _document(finished, settings)
    return _deliver(document, _verdicts(finished), _summary(finished, document), out, as_json)


def accuracy(settings: Settings, out: Path, as_json: bool) -> bool:
    """Measure the errors, write the results, and say whether all are within their bounds."""
    functions = measurements.functions()
    measured = console.progress(
        runner.spread(measurements.measure, functions, settings), "Measuring", len(functions)
    )
    rows = [row | {"weak": row["max"] > row["bound"]} for rows in measured for row in rows]
    rows.sort(key=lambda row: (row["function"], list(measurements.REGIONS).index(row["region"])))
    weak = [row for row in rows if row["weak"]]
    document = _header("accuracy", settings) | {"passed": not weak, "errors": rows}
    document["comparisons"] = measurements.comparisons(settings)
    summary = [f"{len(weak)} of {len(rows)} entries exceed their bound."]
    return _deliver(document, _largest_errors(rows), summary, out, as_json)


def _header(command: str, settings: Settings) -> dict[str, Any]:
    return results.header(command, settings.seed, settings.device) | {"level": settings.level}


def _document(finished: list[runner.Result], settings: Settings) -> dict[str, Any]:
    figures = [e.figures for r in finished for e in r.evidence if e.kind == "monte-carlo"]
    comparisons = int(sum(f.get("comparisons", 0) for f in figures))
    detectable = [f["detectable_error"] for f in figures if "detectable_error" in f]
    return _header("verify", settings) | {
        "passed": all(result.as_expected for result in finished),
        "monte_carlo": {
            "comparisons": comparisons,
            "threshold_in_standard_errors": monte_carlo.THRESHOLD,
            "false_alarm_rate": comparisons * monte_carlo.FALSE_ALARM_RATE,
            "median_detectable_error": statistics.median(detectable) if detectable else None,
        },
        "claims": [
            {
                "id": result.claim.id,
                "verdict": result.verdict,
                "expected": result.claim.expected,
                "place": result.claim.place,
                "statement": result.claim.statement,
                "formula": result.claim.formula,
                "amendment": result.claim.amendment and asdict(result.claim.amendment),
                "evidence": [asdict(item) for item in result.evidence],
                "seconds": round(result.seconds, 2),
            }
            for result in finished
        ],
    }


def _deliver(
    document: dict[str, Any],
    table: Table,
    summary: Iterable[RenderableType],
    out: Path,
    as_json: bool,
) -> bool:
    results.write(document, out)
    report.write(document, out)
    console.announce(document, table, summary, out, as_json)
    return bool(document["passed"])


def _verdicts(finished: list[runner.Result]) -> Table:
    table = Table("Claim", "Verdict", "Evidence", box=None, pad_edge=False)
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    for result in finished:
        verdict = Text(result.verdict, _COLOURS[result.verdict])
        if not result.as_expected:
            verdict.append(" (!)", "bold red")
        kinds = dict.fromkeys(_SHORT.get(item.kind, item.kind) for item in result.evidence)
        table.add_row(result.claim.id, verdict, ", ".join(kinds))
    return table


def _summary(finished: list[runner.Result], document: dict[str, Any]) -> Iterator[RenderableType]:
    surprises = [result for result in finished if not result.as_expected]
    for result in surprises:
        yield Text(
            f"{result.claim.id}: {result.verdict}, expected {result.claim.expected}", "bold red"
        )
        for item in result.evidence:
            if item.holds is None or item.holds == (item.about == "control"):
                yield f"  [{item.kind}, {item.about}] {item.summary}"
    counts = Counter(result.verdict for result in finished)
    listed = ", ".join(f"{verdict} {n}" for verdict, n in counts.most_common())
    yield f"Verdicts: {listed}. Not as expected: {len(surprises)}."
    if (sampling := document["monte_carlo"])["comparisons"]:
        yield (
            f"Monte Carlo (MC): {sampling['comparisons']} comparisons, with a false-alarm rate of "
            f"at most {sampling['false_alarm_rate']:.1g} for the whole run. The smallest error "
            f"that they would detect is {sampling['median_detectable_error']:.2g} for the median "
            "claim; the report has it for each."
        )


def _largest_errors(rows: list[dict[str, Any]]) -> Table:
    columns = [(dtype, part) for dtype in ("float32", "float64") for part in ("value", "gradient")]
    table = Table(
        "Largest error / eps", *(f"{d}\n{p}" for d, p in columns), box=None, pad_edge=False
    )
    for function in dict.fromkeys(row["function"] for row in rows):
        cells = []
        for column in columns:
            own = [r for r in rows if (r["function"], r["dtype"], r["part"]) == (function, *column)]
            worst = max(own, key=lambda row: row["max"], default=None)
            cells.append(
                Text(f"{worst['max']:.2f}", "bold red" * worst["weak"]) if worst else Text()
            )
        table.add_row(function, *cells)
    return table
