"""`evaluate`, the one scorer."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from .._reporting import results
from ..reference.distances import LEVEL
from ..reference.distribution import Reference
from . import bands, conclusion, constant, parts, scores
from .batches import BY, Batch, By, Reader, batches, splits
from .calibration import Calibration, Rule
from .estimates import Estimate
from .mixtures import is_ensemble
from .predictions import Model, require_level
from .result import MEANINGS, Evaluation
from .scores import Scored, Tally
from .verdicts import overall


@torch.no_grad()
@np.errstate(all="ignore")  # a score that does not exist is inf or nan, and has a caution
def evaluate(
    q: Model | Mapping[str, Model] | Iterable[Any],
    y: Any = None,
    *,
    ood: Model | Mapping[str, Model] | Iterable[Any] | None = None,
    reference: Reference | None = None,
    calibration: Calibration | Mapping[str, Calibration] | None = None,
    level: float = LEVEL,
    by: By = BY,
    groups: Any = None,
    mask: Any = None,
    ignore_index: float | None = None,
    classes: Sequence[str] = (),
) -> Evaluation:
    """Score predictions on held-out rows, with standard errors and a conclusion.

    Args:
        q: A family, a torch distribution of y, or an ensemble: a list of such members, or a
            `Reference`. A dict of these by name is compared side by side. Or, without y, an
            iterable of batches ``(q, y)`` or ``(q, y, groups)``, which is read once.
        y: The labels, with the batch shape (and a vector's). Axis 0 counts independent rows; the
            standard errors allow for dependence along other axes, as among an image's pixels.
            The masked entries of a NumPy masked array are left out.
        ood: The same model's prediction on foreign inputs, or an iterable of batches of that. For
            a dict of models, a dict.
        reference: Samples of θ at the inputs of q, to judge its epistemic uncertainty by.
        calibration: From other rows. Its intervals or sets are scored in place of the model's own.
            For a dict of models, a dict.
        level: The probability of the intervals and sets.
        by: What is scored on its own too: ``"class"``, ``"output"``, both or None. If y has the
            shape [rows, M], it has M outputs.
        groups: A name or number for each row, such as its site. Each is scored on its own too.
        mask: With the batch shape; False leaves an element out, whatever its label.
        ignore_index: A label that leaves its element out, such as 255, −100 or nan.
        classes: Their names in the results, in place of their numbers.

    Raises:
        ValueError: If shapes differ, a kept prediction is NaN, or a kept label is not valid.

    >>> import evidential_math as em
    >>> found = evaluate(em.Beta([8.0, 1.0, 3.0, 6.0], 2.0), [1, 0, 0, 1])
    >>> found.scores["error"], round(found.standard_errors["error"], 3)
    (0.25, 0.25)
    """
    require_level(level)
    chosen, fixes = splits(by), _by_name(calibration)
    if reference is not None and not isinstance(reference, Reference):
        raise TypeError(f"reference must be a Reference, got {type(reference).__name__}")
    if reference is not None and y is None:
        raise TypeError("a reference needs all rows at once: pass q and y, and not batches")
    if not all(isinstance(fix, Calibration) for fix in fixes.values()):
        raise TypeError("calibration must be what em.calibrate returned")
    foreign, own, last = dict[str, Tally](), dict[str, Tally](), {}

    for batch in batches(q, y, groups, mask):
        if not own:
            several, names = isinstance(batch.q, Mapping), list(_by_name(batch.q))
            if not names:
                raise ValueError("q holds no model")
            # A list of distributions holds batches, unless the model is such a list itself.
            whole = isinstance(ood, _WHOLE) or (is_ensemble(ood) and is_ensemble(batch.q))
            unread = iter([ood] if whole or not isinstance(ood, Iterable) else ood)
            first_foreign = next(unread, None)
            for word, x in ("ood", first_foreign), ("calibration", calibration):
                fits = several == isinstance(x, Mapping) and _by_name(x).keys() <= {*names}
                if _by_name(x) and not fits:
                    wanted = "a dict with names of q" if several else "for one model, and no dict"
                    raise ValueError(f"{word} must be {wanted}")
            for name in names:
                place, detects = f"[{name!r}]" * several, name in _by_name(first_foreign)
                rule = Rule(fixes[name], level, classes) if name in fixes else None
                own[name] = Tally(Reader(f"q{place}", ignore_index), level, detects, rule)
                if detects:
                    foreign[name] = Tally(Reader(f"ood{place}"), level, True, None)
        for name, x in _same_names(batch, own).items():
            last[name] = own[name].add(batch._replace(q=x), cut=reference is None)
    if ood is not None and first_foreign is None:
        raise ValueError("ood yields no batch: a generator can be read only once")
    for i, models in enumerate(itertools.chain([first_foreign], unread)):
        batch = Batch(models, place=f" of batch {i}" * (models is not ood))
        for name, x in _same_names(batch, foreign).items():
            foreign[name].add(batch._replace(q=x))
    for tally in *own.values(), *foreign.values():
        tally.close()

    first, found = next(iter(own.values())), {}
    if classes and first.reader.task != f"{len(classes)} classes":
        raise ValueError(f"classes has {len(classes)} names, but q predicts {first.reader.task}")
    if len({(x.rows, x.reader.shape) for x in foreign.values()}) > 1:
        raise ValueError("the models in ood must be at the same foreign inputs")
    for name, tally in own.items():
        if (reader := tally.reader).task != first.reader.task:
            raise ValueError(
                f"{reader.name} predicts {reader.task}, but the first model {first.reader.task}"
            )
        found[name] = model = scores.against_labels(tally)
        baseline = constant.compare(model, tally, "output" in chosen)
        parts.add_parts(model, tally, chosen, classes)
        if name in foreign:
            scores.add_detection(model, tally, foreign[name])
        if reference is not None and (prediction := last[name]):
            bands.add_faithfulness(model, prediction, reference, level)
    setting = conclusion.Setting(
        first.reader.kind,
        level,
        first.rows,
        max((x.rows for x in foreign.values()), default=0),
        0 if reference is None else len(next(iter(reference.samples.values()))),
    )
    document = _document(found, setting)
    document["constant"] = _values(baseline)
    rules = (x.rule for x in own.values() if x.rule is not None)
    document["cautions"] += [f"In the calibration, {x}." for rule in rules for x in rule.cautions]
    return Evaluation(document | ({"classes": list(classes)} if classes else {}), several)


_WHOLE = Distribution, Reference, Mapping, Tensor, np.ndarray  # these are no iterables of batches


def _by_name(x: Any) -> dict[str, Any]:
    if isinstance(x, Mapping):
        return {str(name): each for name, each in x.items()}
    return {} if x is None else {"model": x}


def _same_names(batch: Batch, tallies: dict[str, Tally]) -> dict[str, Any]:
    if (models := _by_name(batch.q)).keys() != tallies.keys():
        raise ValueError(f"the models{batch.place} are {list(models)}, and not {list(tallies)}")
    return models


def _document(models: dict[str, Scored], setting: conclusion.Setting) -> dict[str, Any]:
    differences = []
    for (first, a), (second, b) in itertools.combinations(models.items(), 2):
        for score in (score for score in MEANINGS if score in a.scores and score in b.scores):
            gap = a.scores[score] - b.scores[score]
            pair = {"first": first, "second": second, "score": score}
            differences.append(pair | {"value": gap.value, "standard_error": gap.error})
    findings = {name: conclusion.Findings(x, setting) for name, x in models.items()}
    return results.header("evaluate", seed=0) | {
        "verdict": overall(verdict for x in findings.values() for verdict in x.checks.values()),
        "task": setting.kind,
        "rows": setting.rows,
        "foreign_rows": setting.foreign,
        "reference_members": setting.members,
        "interval_level": setting.level,
        "score_names": [key for key in MEANINGS if any(key in x.scores for x in models.values())],
        "models": {name: _entry(x) for name, x in findings.items()},
        "differences": differences,
        "cautions": list(conclusion.cautions(models, setting)),
        "conclusion": [{"heading": "", "lines": conclusion.conclude(findings)}],
    }


def _values(found: dict[str, Estimate]) -> dict[str, Any]:
    ordered = {key: found[key] for key in MEANINGS if key in found}
    return {
        "scores": {key: x.value for key, x in ordered.items()},
        "standard_errors": {key: x.error for key, x in ordered.items()},
    }


def _entry(findings: conclusion.Findings) -> dict[str, Any]:
    model = findings.model
    return _values(model.scores) | {
        "allowed": {key: list(x) for key, x in model.allowed.items()},
        "verdicts": findings.checks,
        "conclusion": findings.sentences(),
        "calibrated": model.calibrated,
        "promised_coverage": model.promised,
        "constant_width": model.constant_width,
        "parts": model.parts,
        "chance_w1": model.chance_w1,
        "curves": model.curves,
    }
