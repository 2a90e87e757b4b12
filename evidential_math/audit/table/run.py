"""The audit from start to end."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from evidential_math.families.base import Family
from evidential_math.nn.base import require_size

from .features import FEWEST_ROWS, clean
from .judging import AuditOptions, examine
from .networks import Model, Networks, perceptron
from .parts import SplitTable
from .result import Audit
from .trainer import Loss


def audit(
    data: Any,
    target: Any,
    *,
    task: str | type[Family] | None = None,
    model: Model | None = None,
    loss: Loss | None = None,
    entropy_weights: Sequence[float] = (0.001, 0.01, 0.1),
    categorical: Collection[str] = (),
    ignore: Collection[str] = (),
    members: int = 100,
    epochs: int | None = None,
    learning_rate: float = 2e-3,
    max_rows: int = 3000,
    seed: int = 0,
    device: torch.device | str = "cpu",
    progress: bool = False,
    group: str | None = None,
    time: str | None = None,
    date_format: str | None = None,
    calibrate_by: str | None = None,
) -> Audit:
    """Ask what to deploy on a table, and whether evidential uncertainty is faithful on it.

    On the training rows and on a quarter of them, it trains a bootstrap reference, a model for the
    inner and the outer loss at each λ, the remedy and `linearise`. On held-out rows it compares
    them with the reference, and scores them on the labels. The bootstrap only approximates
    Definition 3.1 of Jürgens et al. (2024), which needs fresh data for each network.

    Args:
        data: A DataFrame, or an array or tensor [N, features], of at least 50 rows. Gaps are
            imputed. Rows without a target and columns of no use are dropped, and listed.
        target: The name of a column, or N values.
        task: ``"classification"``, ``"regression"`` or ``"counts"``. By default the target decides.
            Or a family of your own that has a `Likelihood`; the target is then not standardised.
        model: ``model(features)`` returns a new float32 module for inputs [N, features], which are
            standardised or one-hot. It returns hidden features, to which the audit adds its heads,
            or it ends in a head of `evidential_math.nn`. An evidential head is used as it is, and
            replaced for the reference. The default has two layers of 32 tanh units.
        loss: Your own ``loss(q, y)``, such as one of `evidential_math.methods`, which becomes the
            model ``"own"``. y holds class indices, standardised values or counts.
        entropy_weights: The positive λ to try, beside 0.
        categorical: Columns whose numbers are labels.
        ignore: Columns to leave out.
        members: Networks in the reference, at least 10.
        epochs: For all networks. By default the validation rows decide.
        learning_rate: Adam's at the start. It falls to 0 along a cosine.
        max_rows: The most rows to train on, which bounds the time. They are drawn at random.
        seed: Decides the split and all training.
        device: Where the reference and the evidential models are trained.
        progress: Whether to show a progress bar on stderr.
        group: A column whose equal values mark rows that belong together, such as a patient's.
            They stay in one part of the split, and are resampled together. Without ``time``, the
            default is an identifier that repeats, such as ``patient_id``.
        time: A column of numbers or dates. The latest rows are held out, and blocks of
            consecutive rows are resampled together.
        date_format: That column's, as for `datetime.strptime`, if its dates leave it open.
        calibrate_by: A column of labels, such as sites. The intervals or sets then hold their level
            in each, as they do in each class.

    Raises:
        TableError: If the table cannot be used. That is found before anything is trained.
    """
    if isinstance(model, torch.nn.Module):
        raise TypeError("model must be a function that returns a new module, and not be one")
    for name, value in ("categorical", categorical), ("ignore", ignore):
        if isinstance(value, str):
            raise TypeError(f"{name} must be a list of names, got the string {value!r}")
    settings = _settings(entropy_weights, members, epochs, learning_rate, seed, device)
    table = clean(data, target, categorical, ignore, group, time, date_format)
    roles = {role: str(x) for role, x in (("group", group), ("time", time)) if x is not None}
    most = require_size("max_rows", max_rows, FEWEST_ROWS)
    parts = SplitTable(table, task, roles, most, settings.seed, calibrate_by)
    networks = Networks(model or perceptron, parts.training[0].shape[1], parts.task)
    _try_out(networks, loss, *parts.validation)
    return examine(parts, networks, loss, settings, progress)


def _settings(
    weights: Sequence[float], members: int, epochs: int | None, rate: float, seed: int, device: Any
) -> AuditOptions:
    if not all(0 < weight < math.inf for weight in weights):
        raise ValueError(f"entropy weights must be positive and finite, got {list(weights)}")
    if not 0 < rate < math.inf:
        raise ValueError(f"learning_rate must be positive and finite, got {rate}")
    return AuditOptions(
        entropy_weights=sorted({float(weight) for weight in weights}),
        members=require_size("members", members, 10),
        epochs=None if epochs is None else require_size("epochs", epochs),
        learning_rate=float(rate),
        seed=require_size("seed", seed, 0),
        device=device,
    )


def _try_out(networks: Networks, loss: Loss | None, x: Tensor, y: Tensor) -> None:
    """Refuse a model or a loss that does not fit, before anything is trained."""
    with torch.random.fork_rng([]), torch.enable_grad():
        q = networks.evidential().eval()(x)
        if loss is None:
            return
        value = loss(q, y)
    if not isinstance(value, Tensor) or value.shape not in ((), y.shape):
        got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(f"loss must return a scalar tensor or {len(y)} values, got {got}")
    if not value.requires_grad and not torch.is_inference_mode_enabled():
        raise ValueError("loss returns a value without a gradient")
