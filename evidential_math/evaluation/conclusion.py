"""Says in five sentences at most what the scores show, what they leave open, and what to do."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .._reporting.numbers import with_error
from . import verdicts
from .parts import worst
from .scores import Scored
from .verdicts import Range, Verdict, judge, overall

FEWEST_ROWS = 30  # for the normal approximation behind a standard error
FEWEST_MEMBERS = 30
_CALIBRATE = "em.calibrate on other held-out rows, and score those with calibration="
_ADVICE = {  # by whether the sets are a calibration's, and their verdict
    (False, "passed"): "Use its {sets} on data like this, or em.calibrate's for a guarantee.",
    (False, "failed"): f"Do not use its own {{sets}}: take them from {_CALIBRATE}.",
    (False, "undecided"): f"Score more rows before you use its own {{sets}}, or take them from "
    f"{_CALIBRATE}.",
    (True, "passed"): "Use its calibrated {sets} on data like this.",
    (True, "failed"): "Do not use these {sets}: the calibration needs more rows, rows like these, "
    "or the same by= and groups= as here.",
    (True, "undecided"): "Score more rows to confirm its calibrated {sets}, whose guarantee holds "
    "if the calibration's rows were like these.",
}


class Setting(NamedTuple):
    """``foreign`` counts the foreign rows and ``members`` the reference's, if there are any."""

    kind: str
    level: float
    rows: int
    foreign: int
    members: int


class Findings:
    """One model's verdict on each of its ``checks``, and the words for them."""

    def __init__(self, model: Scored, setting: Setting) -> None:
        self.model, self._setting, allowed, level = model, setting, model.allowed, setting.level
        self._sets = "sets" if setting.kind == "classes" else "intervals"
        self._named = f"{'calibrated ' * model.calibrated}{100 * level:g}% {self._sets}"
        self._detector = "ood_auroc" if "ood_auroc" in model.scores else "ood_auroc_total"
        # One loss can show that it is useful. The balanced error is too noisy to rule that out.
        saves = {name: judge(x, verdicts.USEFUL) for name, x in model.savings.items()}
        useless = all(x == "failed" for name, x in saves.items() if name != "balanced")
        found: dict[str, Verdict] = {"constant": "failed" if useless else "undecided"}
        if "passed" in saves.values():
            found["constant"] = "passed"
        if model.calibrated:  # it promises no less than the level
            found["coverage"] = verdicts.judge_coverage(
                allowed["coverage"].within(0, level), level, level
            )
        else:
            found["coverage"] = verdicts.judge_coverage(allowed["coverage"], model.promised, level)
            for gap in (x for x in ("calibration_error", "class_bias") if x in allowed):
                found[gap] = judge(allowed[gap], verdicts.CALIBRATED, verdicts.WELL_CALIBRATED)
        if not model.calibrated and math.isinf(model.scores["nll"].value):
            found["nll"] = "failed"
        if model.calibrated and math.isinf(model.scores["width"].value):
            found["width"] = "failed"
        if model.parts:
            unknown: list[Verdict] = ["undecided"] * len(model.absent)
            found["parts"] = overall([*(x["verdict"] for x in model.parts.values()), *unknown])
        if (name := self._detector) in allowed:
            enough = setting.foreign >= FEWEST_ROWS
            found[name] = judge(allowed[name], verdicts.DETECTS) if enough else "undecided"
        if "width_ratio" in allowed:
            found["width_ratio"] = judge(allowed["width_ratio"], verdicts.FAITHFUL_WIDTH)
        self.checks: dict[str, Verdict] = (
            found if setting.rows >= FEWEST_ROWS else dict.fromkeys(found, "undecided")
        )

    def alarms(self, brief: bool = False) -> list[str]:
        """What must be said first, as predicates of the model."""
        found = []
        if self.checks["constant"] == "failed":
            found.append("predicts no better than a constant")
        elif self.checks["constant"] == "undecided" and self._setting.rows >= FEWEST_ROWS:
            found.append("is not shown to predict better than a constant")
        if self.checks.get("nll") == "failed":
            found.append("gives a label the probability 0")
        if names := self.model.unpredicted:
            found.append(f"never predicts {_some(names)}")
        if self.checks.get("parts") == "failed":
            name, *others = (x for x in worst(self.model.parts) if self._failed(x))
            more = f", and too little of {_some(others, 'and')}" if others else ""
            held = self._held(name, brief)
            found.append(f"covers only {held}" + f" with its {self._named}{more}" * (not brief))
        return found[:1] if brief else found

    def sentences(self) -> list[str]:
        found = [self._standing(), self._coverage()]
        if self._detector in self.checks:
            found.append(self._detection())
        if self._setting.members:
            found.append(self._faithfulness())
        return [*filter(None, found), self.advice()]

    def advice(self) -> str:
        if self._setting.rows < FEWEST_ROWS:
            return f"Score at least {FEWEST_ROWS} held-out rows on axis 0, such as whole images."
        if self.checks["constant"] == "failed":
            return "Do not use it: check its training and its inputs."
        if "width" in self.checks:
            return "Calibrate it on more rows: some of its intervals are unbounded."
        judged = "coverage", "calibration_error", "class_bias", "parts", "nll"
        verdict = overall(self.checks[name] for name in judged if name in self.checks)
        if self.checks["constant"] == "undecided" and verdict != "failed":
            return "Score more rows, or train a better model, before you use it."
        return _ADVICE[self.model.calibrated, verdict].format(sets=self._sets)

    def _failed(self, part: str) -> bool:
        return self.model.parts[part]["verdict"] == "failed"

    def _held(self, name: str, brief: bool = False) -> str:
        part = self.model.parts[name]
        allowed = "" if brief else _allowing(part["allowed_coverage"], ".0%")
        return f"{part['coverage']:.0%} of {name}{allowed}"

    def _standing(self) -> str:
        clauses = self.alarms()
        if self.checks["constant"] == "passed" and not clauses:
            clauses.append("predicts clearly better than a constant")
        if self.checks.get("parts", "failed") != "failed":
            least = self._held(worst(self.model.parts)[0])
            open_ = ", with too few rows to vouch for each" * (self.checks["parts"] == "undecided")
            clauses.append(f"covers at worst {least}{open_}")
        return f"It {_and(clauses)}." if clauses else ""

    def _coverage(self) -> str:
        model, allowed = self.model, self.model.allowed["coverage"]
        gap, expected = verdicts.coverage_gap(self._setting.level), f"the {model.promised:.1%}"
        expected += " that was asked for" if model.calibrated else " that it expects"
        near = f"within {100 * gap:.2g} points of {expected}"
        near = f"over {model.promised - gap:.1%}" if model.calibrated else near
        finding = {
            "passed": near,
            "failed": f"{'fewer' if allowed.high < model.promised else 'more'} than {expected}",
            "undecided": f"too few rows to tell whether that is {near}",
        }[self.checks["coverage"]]
        text = f"Its {self._named} hold {model.scores['coverage'].value:.1%} of the labels"
        text += f"{_allowing(allowed, '.1%')}: {finding}"
        verdict = self.checks.get("calibration_error", "passed")
        if verdict != "passed" and self._setting.rows >= FEWEST_ROWS:
            finding = "is more than chance explains"
            if verdict == "undecided":
                finding = f"may be over {verdicts.CALIBRATED.high}"
            text += f"; its calibration error, {model.scores['calibration_error'].value:.3f}, "
            text += finding
        bias = self.checks.get("class_bias", "passed")
        if bias not in ("passed", verdict) and verdict != "failed":
            is_ = "is" if bias == "failed" else "may be"
            text += f"; it {is_} too sure of some classes and too unsure of others, by a mean gap "
            text += f"of {model.allowed['class_bias']:.3f}"
        return f"{text}."

    def _detection(self) -> str:
        name, least = self._detector, verdicts.DETECTS.low
        allowed, kind = self.model.allowed[name], "epistemic" if name == "ood_auroc" else "total"
        fault = "lower on them than on its own" if allowed.side(0.5) < 0 else f"under {least}"
        finding = {
            "passed": f"over {least}, so it can flag inputs like these",
            "failed": f"{fault}, so do not rely on it to flag them",
            "undecided": f"too few rows to tell whether it reaches {least}",
        }[self.checks[name]]
        return (
            f"Its {kind} uncertainty has the AUROC {self.model.scores[name].value:.3f} on the "
            f"foreign rows{_allowing(allowed, '.3f')}: {finding}."
        )

    def _faithfulness(self) -> str:
        if "width_ratio" not in self.checks:
            return "It has no epistemic uncertainty to set against the reference."
        model, within = self.model, f"within {verdicts.WIDTH_TOLERANCE:.0%}"
        ratio, rank = model.allowed["width_ratio"], model.allowed["rank_agreement"]
        finding = {
            "passed": within,
            "failed": f"too {'narrow' if ratio.side(1) < 0 else 'wide'}, so take them from the "
            "reference, or from em.reference.linearise or distil",
            "undecided": f"too few members or rows to tell whether they are {within}",
        }[self.checks["width_ratio"]]
        order = f"; their order over the inputs {verdicts.order_in_words(rank)} the reference's"
        return (
            f"Its epistemic bands are {model.scores['width_ratio'].value:.3g} times as wide as the "
            f"reference's{_allowing(ratio, '.3g')}: {finding}{order * (not math.isnan(rank.low))}."
        )


def conclude(findings: dict[str, Findings]) -> list[str]:
    """One model's sentences. Of several: the alarms, the ranking, and the advice on the best."""
    if len(findings) == 1:
        return next(iter(findings.values())).sentences()
    alarms = [f"“{name}” {text}" for name, x in findings.items() for text in x.alarms(brief=True)]
    lines = [f"{'; '.join(alarms)}."] * bool(alarms)
    nll = {name: x.model.scores["nll"] for name, x in findings.items()}
    best = min(nll, key=lambda name: nll[name].value)
    if findings[best]._setting.rows < FEWEST_ROWS:
        return [*lines, findings[best].advice()]
    if not math.isfinite(nll[best].value):
        return [*lines, "No model has a finite NLL, so it does not rank them."]
    gaps = {name: x - nll[best] for name, x in nll.items() if name != best}
    level = [
        f"“{name}”" for name, x in gaps.items() if x.allowed(math.comb(len(nll), 2)).side() <= 0
    ]
    if level:
        lines.append(f"By NLL on the same rows, “{best}” cannot be told from {_and(level)}.")
    else:
        name = min(gaps, key=lambda name: gaps[name].value)
        lead = with_error(gaps[name].value, gaps[name].error)
        lines.append(f"By NLL on the same rows, prefer “{best}”, which leads “{name}” by {lead}.")
    calibrated = [name for name, x in findings.items() if x.model.calibrated and name != best]
    return lines + [f"“{name}”: {findings[name].advice()}" for name in [best, *calibrated[:2]]]


def cautions(models: dict[str, Scored], setting: Setting) -> Iterator[str]:
    if setting.rows < FEWEST_ROWS:
        yield f"With so few rows ({setting.rows}), the standard errors are themselves unreliable."
    if 0 < setting.foreign < FEWEST_ROWS:
        yield f"There are too few foreign rows ({setting.foreign}) to judge their detection."
    if 0 < setting.members < FEWEST_MEMBERS:
        yield (
            f"The reference has only {setting.members} members, so its widths are rough, which "
            "lowers the rank agreement."
        )
    if absent := next(iter(models.values())).absent:
        yield f"No label is of {_some(absent)}, so the scores say nothing of it."
    for name, model in models.items():
        infinite = [score for score, x in model.scores.items() if math.isinf(x.value)]
        if infinite := [score for score in infinite if score != "width" or not model.calibrated]:
            yield (
                f"“{name}” has an infinite {' and '.join(infinite)}: it gives a label the "
                "probability 0 (pass logits, if that is rounding), or its tails are too heavy."
            )


def _allowing(allowed: Range, spec: str) -> str:
    return "" if math.isnan(allowed.low) else f" (the data allow {allowed:{spec}})"


def _and(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]


def _some(names: list[str], word: str = "or") -> str:
    return f" {word} ".join(names if len(names) < 3 else [names[0], f"{len(names) - 1} more"])
