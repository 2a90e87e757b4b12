"""What `evidential verify` does once its arguments are read."""

from collections import Counter
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from . import results, runner
from .claim import Claim, Settings

_COLOURS = {"holds": "green", "qualified": "yellow", "refuted": "magenta", "inconclusive": "red"}


def verify(claims: list[Claim], settings: Settings, out: Path, as_json: bool) -> bool:
    """Check the claims, write the results, and say whether all came out as expected."""
    messages = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    running = track(runner.run(claims, settings), "Checking claims", len(claims), console=messages)
    finished = sorted(running, key=lambda result: claims.index(result.claim))
    document = results.verification(finished, settings)
    text = results.write(document, out)
    if as_json:
        print(text)
    else:
        messages = Console(highlight=False, markup=False, soft_wrap=True)
        messages.print(_table(finished))
    _summarise(finished, document, messages)
    messages.print(f"Wrote {out / 'results.json'}")
    return bool(document["passed"])


def _table(finished: list[runner.Result]) -> Table:
    table = Table("Claim", "Verdict", "Evidence", box=None)
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    for result in finished:
        verdict = Text(result.verdict, _COLOURS[result.verdict])
        if not result.as_expected:
            verdict.append(" (!)", "bold red")
        kinds = ", ".join(dict.fromkeys(item.kind for item in result.evidence))
        table.add_row(result.claim.id, verdict, kinds)
    return table


def _summarise(finished: list[runner.Result], document: dict[str, Any], console: Console) -> None:
    surprises = [result for result in finished if not result.as_expected]
    for result in surprises:
        console.print(
            f"\n{result.claim.id}: {result.verdict}, expected {result.claim.expected}",
            style="bold red",
        )
        for item in result.evidence:
            if item.holds is None or item.holds == (item.about == "control"):
                console.print(f"  [{item.kind}, {item.about}] {item.summary}")
    counts = ", ".join(
        f"{n} {verdict}" for verdict, n in Counter(r.verdict for r in finished).items()
    )
    console.print(f"\nVerdicts: {counts}. Not as expected: {len(surprises)}.")
    if (sampling := document["monte_carlo"])["comparisons"]:
        console.print(
            f"Monte Carlo: {sampling['comparisons']} comparisons, with a false-alarm rate of at "
            f"most {sampling['false_alarm_rate']:.1g} for the whole run; each would detect an "
            f"error of {sampling['detectable_error']:.2g}."
        )
