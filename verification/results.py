"""Writes ``results.json``."""

import importlib.metadata
import json
import math
import platform
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

import evidential_math as em

from . import monte_carlo
from .claim import Settings
from .runner import Result

FORMAT_VERSION = 1
_PACKAGES = ("torch", "numpy", "scipy", "sympy", "mpmath", "hypothesis", "llvmlite")


def header(command: str, settings: Settings) -> dict[str, Any]:
    """What every results file starts with."""
    versions = {"evidential-math": em.__version__, "python": platform.python_version()}
    cuda = torch.device(settings.device).type == "cuda"
    return {
        "format_version": FORMAT_VERSION,
        "command": command,
        "level": settings.level,
        "seed": settings.seed,
        "device": settings.device,
        "hardware": torch.cuda.get_device_name(settings.device) if cuda else platform.machine(),
        "backends": list(em.kernels.available_backends(settings.device)),
        "versions": versions | {name: importlib.metadata.version(name) for name in _PACKAGES},
    }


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


def _plain(x: Any) -> Any:
    """JSON has no inf or nan: they become strings."""
    if isinstance(x, dict):
        return {key: _plain(item) for key, item in x.items()}
    if isinstance(x, list | tuple):
        return [_plain(item) for item in x]
    return str(x) if isinstance(x, float) and not math.isfinite(x) else x


def write(document: dict[str, Any], folder: Path) -> str:
    """Write the document to ``results.json``, and return its text."""
    text = json.dumps(_plain(document), indent=1, allow_nan=False)
    (folder / "results.json").write_text(text + "\n", encoding="utf-8")
    return text
