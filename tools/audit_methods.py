"""Audits every objective of `evidential_math.methods`, for docs/own-loss.md."""

from typing import NamedTuple

import torch
from pages import markdown
from rich.console import Console
from rich.progress import track

import evidential_math as em
from evidential_math.audit.loss import audit_loss

WORDS = {True: "yes", False: "no", None: "–"}
HEAVY = "student-t:5"  # with Gaussian labels the NIG's likelihood alone has no minimiser

# What the calls below may name. An out-of-distribution input has parameters of its own, so its
# term is a constant here.
NAMES = vars(em.methods) | {
    "torch": torch,
    "flat": em.Dirichlet([1.0, 1.0, 1.0]),
    "wide": em.NormalInverseWishart([0.0, 0.0], 0.01, 4.01, 4.01 * torch.eye(2)),
    "zeros": lambda y: torch.zeros(len(y)),
}


class Row(NamedTuple):
    method: str
    family: str
    arguments: str = ""
    labels: str | None = None
    alpha_min: float | None = None


ROWS = [
    Row("Sensoy2018()", "dirichlet", "epoch=0", alpha_min=1),
    Row("Sensoy2018()", "dirichlet", "epoch=10", alpha_min=1),
    Row("Malinin2018()", "dirichlet", "ood=flat"),
    Row("Malinin2019()", "dirichlet", "ood=flat"),
    Row("Huseljic2020(ood_weight=0.05)", "dirichlet", "ood=flat", alpha_min=1),
    Row("Charpentier2020()", "dirichlet", alpha_min=1),
    Row("Tsiligkaridis2021(p=4, regularizer_weight=0.5, diagonal=True)", "dirichlet", alpha_min=1),
    Row("Kopetzki2021(regularizer_weight=0.1)", "dirichlet", alpha_min=1),
    Row("Bao2021()", "dirichlet", "epoch=0", alpha_min=1),
    Row("Bao2021()", "dirichlet", "epoch=50", alpha_min=1),
    Row("Kotelevskii2023()", "dirichlet", "log_evidence=zeros(y)", alpha_min=1),
    Row("Deng2023()", "dirichlet", "epoch=0", alpha_min=1),
    Row("Deng2023()", "dirichlet", "epoch=10", alpha_min=1),
    Row("PandeyYu2023()", "dirichlet", "epoch=10", alpha_min=1),
    Row("Chen2024()", "dirichlet", "epoch=10", alpha_min=0.1),
    Row("Chen2025()", "dirichlet", alpha_min=0.1),
    Row("Han2021()", "dirichlet", "epoch=0", alpha_min=1),
    Row("Han2021()", "dirichlet", "epoch=50", alpha_min=1),
    Row("Xu2024()", "dirichlet", "epoch=0", alpha_min=1),
    Row("Xu2024()", "dirichlet", "epoch=50", alpha_min=1),
    Row("Charpentier2022()", "gamma"),
    Row("Charpentier2022()", "nig", labels=HEAVY),
    Row("Amini2020()", "nig", labels=HEAVY),
    Row("Liu2021(mae_weight=1, regularizer_weight=0.01)", "nig", labels=HEAVY),
    Row("Oh2022()", "nig", labels=HEAVY),
    Row("Pandey2023()", "nig", "distance=zeros(y)", HEAVY),
    Row("Meinert2023(power=1)", "nig", labels=HEAVY),
    Row("Meinert2023(power=2)", "nig", labels=HEAVY),
    Row("Ma2021()", "nig", labels=HEAVY),
    Row("Ye2024(uncertainty_weight=0.1)", "nig", labels=HEAVY),
    Row("Wu2024(squared_weight=0.1)", "nig", labels=HEAVY),
    Row(
        "Malinin2020(target_mean=[0, 0], target_variance=[1, 1])", "niw", "ood=wide, step=0", HEAVY
    ),
    Row("MeinertLavin2021()", "niw", labels=HEAVY),
]


def audit(row: Row):
    """The text in the table is the code that runs, so the two cannot differ."""
    method = eval(row.method, NAMES)
    loss = eval(f"lambda q, y: method(q, y, {row.arguments})", NAMES | {"method": method})
    views = 2 if method.takes_views else None
    return audit_loss(loss, row.family, labels=row.labels, alpha_min=row.alpha_min, views=views)


def line(row: Row) -> list[str]:
    result = audit(row)
    called = f"`{row.method}`" + (f" with `{row.arguments}`" if row.arguments else "")
    family = row.family + (f", a ≥ {row.alpha_min}" if row.alpha_min else "")
    unique = result.findings["identifiable"]
    spread = f"{unique.witness[0]['spread']:.2g}" if unique.answer else ""
    return [called, family, *(WORDS[answer] for answer in result.answers.values()), spread]


def main() -> None:
    questions = "identifiable", "collapses", "bounded", "depends_on_n", "proper", "stable"
    rows = [line(row) for row in track(ROWS, "Auditing", console=Console(stderr=True))]
    print(markdown(["Objective", "Family", *questions, "spread"], rows, 8))


if __name__ == "__main__":
    main()
