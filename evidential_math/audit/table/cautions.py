"""What a reader should know before trusting an audit's scores."""

from .conclusion import Run
from .tasks import Task
from .trainer import MOST_EPOCHS, RECORD_EVERY

_EARLY = 15  # epochs


def cautions(runs: list[Run], validated: bool, task: Task) -> list[str]:
    """``validated`` says whether the validation rows chose each model's epochs."""
    notes = []
    small, large = (run for run in runs if run["model"] == "reference")
    if validated and large["epochs"] == 2 * MOST_EPOCHS:
        notes.append(
            f"The reference networks were still improving after {2 * MOST_EPOCHS} epochs: try a "
            "larger --epochs."
        )
    if validated and large["epochs"] == 2 * RECORD_EVERY:
        notes.append(
            f"The reference networks were best at the first check, after {RECORD_EVERY} epochs, so "
            "their spread includes that of the initial weights: try a lower --learning-rate."
        )
    if large["all"]["width"] > 0.9 * small["all"]["width"] and large["epochs"] > small["epochs"]:
        notes.append(
            f"The reference hardly narrows with more rows, but it also trains longer there: "
            f"{large['epochs']} epochs against {small['epochs']}. --epochs makes them equal."
        )
    evidential = [
        run["epochs"] for run in runs if run["model"].startswith(("inner", "outer", "own"))
    ]
    if validated and (early := sum(epochs <= _EARLY for epochs in evidential)):
        notes.append(
            f"The validation rows stopped {early} of the {len(evidential)} evidential runs within "
            f"{_EARLY} epochs, when a band's width still owes much to where training started. "
            "--epochs shows where the loss leads."
        )
    noise = min(large["all"]["error"], large["all"]["baseline_error"])
    if task.kind == "counts" and noise**2 > 2 * task.mean:
        notes.append(
            "The counts vary much more than a Poisson's. The inner loss puts that excess into its "
            "Gamma, whose width then measures noise that more data would not remove."
        )
    return notes
