"""The contents of ``results.json``."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from evidential_math._reporting import results as files

from .claim import Settings
from .numerics import monte_carlo
from .runner import Result


def header(command: str, settings: Settings) -> dict[str, Any]:
    return files.header(command, settings.seed, settings.device) | {"level": settings.level}


def verification(results: Sequence[Result], settings: Settings) -> dict[str, Any]:
    figures = [e.figures for r in results for e in r.evidence if e.kind == "monte-carlo"]
    comparisons = int(sum(f.get("comparisons", 0) for f in figures))
    detectable = [f["detectable_error"] for f in figures if "detectable_error" in f]
    return header("verify", settings) | {
        "passed": all(result.as_expected for result in results),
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
            for result in results
        ],
    }
