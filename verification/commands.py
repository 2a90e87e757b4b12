"""What `evidential verify` and `evidential accuracy` do once their arguments are read."""

import statistics
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evidential_math._reporting import console, results
from evidential_math._reporting.blocks import Marked

from . import accuracy as measurements
from . import runner
from .claim import Claim, Settings
from .numerics import monte_carlo
from .pool import little_collection, spread
from .result import Accuracy, Verification
from .user_file import FileSettings


def verify(claims: list[Claim], settings: Settings, out: Path, as_json: bool) -> bool:
    """Check the claims, write the results, and say whether all came out as expected."""
    running = _announced(runner.run(claims, settings), len(claims))
    finished = sorted(running, key=lambda result: claims.index(result.claim))
    return _deliver(Verification(_document(finished, settings)), out, as_json)


def verify_file(
    file: str, claims: list[Claim], settings: Settings, out: Path, as_json: bool
) -> bool:
    """The same for a user's claims, in this process. What they print goes to stderr."""
    settings = FileSettings(**asdict(settings), file=file)
    with redirect_stdout(sys.stderr):
        running = (runner.examine(claim, settings) for claim in claims)
        finished = list(_announced(running, len(claims)))
    return _deliver(Verification(_document(finished, settings) | {"file": file}), out, as_json)


def accuracy(settings: Settings, out: Path, as_json: bool) -> bool:
    """Measure the errors, write the results, and say whether all are within their bounds."""
    functions = measurements.functions()
    measured = console.progress(
        spread(measurements.measure, functions, settings), "Measuring", len(functions)
    )
    rows = [row | {"weak": row["max"] > row["bound"]} for rows in measured for row in rows]
    rows.sort(key=lambda row: (row["function"], list(measurements.REGIONS).index(row["region"])))
    weak = [row for row in rows if row["weak"]]
    document = _header("accuracy", settings) | {"passed": not weak, "errors": rows}
    document["comparisons"] = measurements.comparisons(settings)
    return _deliver(Accuracy(document), out, as_json)


def _announced(running: Iterator[runner.Result], total: int) -> Iterator[runner.Result]:
    def line(result: runner.Result) -> tuple[str, str]:
        verdict, style = result.verdict, result.verdict if result.as_expected else "alarm"
        basis = f" ({result.basis})" if result.basis else ""
        surprise = "" if result.as_expected else f", expected {result.claim.expected}"
        return f"{result.claim.id:48}", Marked(f"{verdict}{basis}{surprise}", style)

    return console.progress(running, "Checking claims", total, line)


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
                "basis": result.basis,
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


def _deliver(report: Verification | Accuracy, out: Path, as_json: bool) -> bool:
    with little_collection():
        report.write(out)
    report.announce(out, as_json)
    return bool(report["passed"])
