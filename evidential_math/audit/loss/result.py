"""What `audit_loss` returns: the answers, and what they mean for training."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..._reporting import page
from ..._reporting.blocks import Block, Grid, Marked, Passage, Picture
from ..._reporting.numbers import number
from ..._reporting.report import Report
from ..._reporting.results import header
from ...evaluation.verdicts import Verdict, overall
from .finding import Finding

# Each question, and the answer that a faithful loss would give.
QUESTIONS = {
    "identifiable": ("Is the minimiser unique?", True),
    "collapses": ("Does the minimiser run to a Dirac delta?", False),
    "bounded": ("Is the risk bounded below?", True),
    "depends_on_n": ("Does the uncertainty change with the number of observations?", True),
    "proper": ("Is a true second-order distribution the minimiser of its own risk?", True),
    "stable": ("Is it finite and accurate in float32, up to high evidence?", True),
}
_WORDS = {True: "yes", False: "no", None: "undecided"}
_STYLES = {"passed": "holds", "failed": "refuted", "undecided": "qualified", None: ""}
_FAULTS = {
    "bounded": "It has no minimum, so what a model learns depends on where training stops.",
    "collapses": "The longer a model trains on it, the less epistemic uncertainty it reports.",
    "identifiable": "It leaves the epistemic uncertainty, or another part of q, to chance.",
    "depends_on_n": (
        "The size of its uncertainty does not reflect the amount of data. The audit passes that "
        "amount only as len(y), or as an argument n."
    ),
    "proper": "It would not recover a true second-order distribution, even from unlimited data.",
    "stable": "Its arithmetic fails at high evidence.",
}
_DRIFT = (
    "No minimiser was found in the searched range, so parameters may drift as training goes on."
)
_WRONG_SIZE = "Its uncertainty changes with the amount of data, but is not of the right size."
_OPEN_SIZE = "whether the uncertainty has the right size"
_CANNOT_TELL = "The audit cannot tell whether this loss is sound."
_FAMILY = "That it is not proper is no fault of its own: no loss for this family is."
_PROFILES = (
    "The lowest risk at each amount of evidence. A valley is a minimiser, a level line a flat "
    "direction, and a fall to the right the way to a collapse."
)


@dataclass(frozen=True, repr=False)
class LossAudit(Report):
    """The result of `audit_loss`. A notebook shows its conclusion, its answers and a figure.

    Attributes:
        findings: A `Finding` for each of ``identifiable``, ``collapses``, ``bounded``,
            ``depends_on_n``, ``proper`` and ``stable``.
        setting: The loss's name, the family, the law of labels, the bound on α, the batch size
            that the loss saw, whether it takes ``n``, the number of views, and the seed.
        plots: The curves that the report draws, by name.
    """

    findings: dict[str, Finding]
    setting: dict[str, Any]
    plots: dict[str, list[dict[str, Any]]]

    _template = Path(__file__).with_name("templates") / "audit_loss.html"

    @property
    def answers(self) -> dict[str, bool | None]:
        """Each question's answer: True, False, or None for undecided."""
        return {question: finding.answer for question, finding in self.findings.items()}

    @property
    def verdict(self) -> Verdict:
        """``"failed"`` if a fault was found, and ``"passed"`` only if every one was ruled out."""
        return overall(f.verdict for f in self.findings.values() if f.verdict)

    @cached_property
    def results(self) -> dict[str, Any]:  # type: ignore[override]
        """What ``results.json`` holds."""
        findings = {
            question: {
                "answer": f.answer,
                "forced_by_family": f.forced_by_family,
                "verdict": f.verdict,
                "evidence": {"summary": f.summary, "witness": f.witness, "searched": f.searched},
            }
            for question, f in self.findings.items()
        }
        body = {"setting": self.setting, "verdict": self.verdict, "findings": findings}
        return header("audit-loss", self.setting["seed"]) | body | {"plots": self.plots}

    def __repr__(self) -> str:
        answers = ", ".join(f"{question}={answer}" for question, answer in self.answers.items())
        return f"LossAudit({self.setting['loss']}: {answers})"

    def _summary(self) -> Iterator[Block]:
        yield Passage(_conclusion(self.findings))
        rows = [[key, QUESTIONS[key][0], _answer(f), f.summary] for key, f in self.findings.items()]
        yield Grid(["Question", "", "Answer", "Why"], rows, left=4, code=True)
        if profiles := self.plots.get("profiles"):
            yield Picture(partial(page.draw, profiles), _PROFILES)

    def _values(self) -> dict[str, Any]:
        return {
            "questions": QUESTIONS,
            "answers": {key: _answer(f) for key, f in self.findings.items()},
            "witnesses": {key: _witnesses(key, f) for key, f in self.findings.items()},
        }


def _answer(finding: Finding) -> Marked:
    return Marked(_WORDS[finding.answer], _STYLES[finding.verdict])


def _witnesses(question: str, finding: Finding) -> Grid:
    digits = {"spread": 3, "risk": 13}
    if question == "stable":
        digits = {"float64": 8, "float32": 8, "error": 3}
    rows = [
        [
            row["role"],
            ", ".join(f"{name} {number(x, 6)}" for name, x in row["parameters"].items()),
            *(number(row.get(column), n) for column, n in digits.items()),
        ]
        for row in finding.witness
    ]
    return Grid(["", "parameters", *digits], rows, left=2)


def _conclusion(findings: dict[str, Finding]) -> list[str]:
    """What the answers mean for someone who trains with the loss."""
    answers = {question: finding.answer for question, finding in findings.items()}
    faults = [text for q, text in _FAULTS.items() if findings[q].verdict == "failed"]
    if answers["bounded"] and answers["identifiable"] is None and not answers["collapses"]:
        faults.insert(0, _DRIFT)
    if answers["depends_on_n"]:
        faults = [_WRONG_SIZE if text == _FAULTS["depends_on_n"] else text for text in faults]
    undecided = [
        _OPEN_SIZE if question == "depends_on_n" and f.answer else question
        for question, f in findings.items()
        if f.verdict == "undecided"
    ]
    sentences = faults or [_CANNOT_TELL if undecided else "No fault was found."]
    if findings["proper"].forced_by_family:
        sentences.append(_FAMILY)
    if undecided:
        sentences.append(f"Undecided: {', '.join(undecided)}.")
    return sentences
