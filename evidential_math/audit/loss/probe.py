"""Calls the loss under audit, and finds out how it treats a batch."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._devices import default_dtype
from ...families.chart import Array, Chart

LARGEST_BATCH = 4000


class LossError(ValueError):
    """The loss raises, or returns something that cannot be minimised."""


def told(error: BaseException) -> str:
    """An exception in one line."""
    return " ".join([f"{type(error).__name__}:", *str(error).split()]).removesuffix(":")


def takes_n(loss: Callable[..., Any]) -> bool:
    """Whether the loss has an argument ``n`` after q and y, and no value for it."""
    try:
        signature = inspect.signature(loss.forward if isinstance(loss, torch.nn.Module) else loss)
        given = signature.bind_partial(None, None).arguments
    except (TypeError, ValueError):
        return False
    n = signature.parameters.get("n")
    return n is not None and "n" not in given and (n.default is n.empty or n.default is None)


def converted(
    loss: Callable[..., Any], dtype: torch.dtype, device: torch.device | str | None = None
) -> Callable[..., Any]:
    """The loss as a function of q and y, with any weights and buffers copied to this dtype."""
    moved = _moved(loss, dtype, device)
    return (lambda q, y: moved(q, y, n=len(y))) if takes_n(loss) else moved


def _moved(
    loss: Callable[..., Any], dtype: torch.dtype, device: torch.device | str | None
) -> Callable[..., Any]:
    if not isinstance(loss, torch.nn.Module):
        return loss
    try:
        return copy.deepcopy(loss).to(device, dtype)
    except Exception:  # it holds a lock, a file, or a tensor that is part of a graph
        tensors = {
            name: x.detach().to(device, dtype if x.is_floating_point() else None, copy=True)
            for name, x in (*loss.named_parameters(), *loss.named_buffers())
        }
        return lambda q, y, **n: torch.func.functional_call(loss, tensors, (q, y), n)


class ProbedLoss:
    """A loss, and what a few calls at moderate evidence show about it.

    Attributes:
        points: The members at which it was called.
        views: If set, it gets a list that holds q this many times.
        takes_n: It gets the number of observations as its argument ``n``.
        per_example: It returns one value for each example, rather than one for the batch.
        random: The same call gives different results.
        coupled: An example's gradient depends on the other examples in its batch.
        depends_on_size: An example's share of the gradient depends on the size of the batch.
        scale: The typical size of an example's gradient, against which "small" is measured.
        epsilon: The precision of the dtype that it returns.
    """

    def __init__(
        self,
        loss: Callable[..., Any],
        chart: Chart,
        random: np.random.Generator,
        views: int | None = None,
    ) -> None:
        self.family, self.takes_n = chart.family, takes_n(loss)
        self.views = views or (2 if getattr(loss, "takes_views", False) else None)
        self._forms = {dtype: converted(loss, dtype) for dtype in (torch.float32, torch.float64)}
        size = 20
        self.points = x = chart.scatter(random.uniform(5, 30, (size, len(chart.evidence))), random)
        y = chart.law.labels[chart.law.sample(size)]
        output, gradient = self._probe(chart, x, y)
        if not (output.isfinite().all() and np.isfinite(gradient).all()):
            raise LossError(
                "the loss or its gradient is not finite at ordinary parameters, such as "
                f"{chart.values(x[0])}"
            )
        if not gradient.any():
            raise LossError("the loss has no gradient: it is 0 for every parameter of q")
        self.per_example, self.epsilon = output.dim() > 0, torch.finfo(output.dtype).eps
        self.scale = float(np.abs(gradient).max(-1).mean())

        def differs(points: Array, labels: Tensor, kept: int = size) -> bool:
            change = self._probe(chart, points, labels)[1][:kept] - gradient[:kept]
            return not np.abs(change).max() <= 4096 * self.epsilon * self.scale

        self.random = differs(x, y) or not torch.equal(output, self._probe(chart, x, y)[0])
        half = size // 2
        self.coupled = any(
            differs(np.concatenate([x[:half], x[half:] + shift]), torch.cat([y[:half]] * 2), half)
            for shift in (-0.3, 1.0)
        )
        self.depends_on_size = self.coupled or any(
            differs(np.tile(x, (n // size, 1)), torch.cat([y] * (n // size)))
            for n in (100, LARGEST_BATCH)
        )

    def __call__(self, parameters: dict[str, Tensor], y: Tensor) -> Tensor:
        """The loss of a batch: one value, or one for each example."""
        dtype = next(iter(parameters.values())).dtype
        y = y.to(dtype if y.is_floating_point() else y.dtype, copy=True)
        try:
            with default_dtype(dtype):  # for the constants that the loss makes
                q = self.family(**parameters)
                output = self._forms[dtype]([q] * self.views if self.views else q, y)
        except (Exception, SystemExit) as error:
            raise LossError(
                f"the loss raised {told(error)} (q was a {self.family.__name__} of batch shape "
                f"[{len(y)}] in {dtype}, and y had shape {list(y.shape)} and dtype {y.dtype})"
            ) from error
        if not isinstance(output, Tensor):
            kind = type(output).__name__
            raise LossError(f"the loss must return a tensor with a gradient, got a {kind}")
        if output.shape not in ((), (len(y),)):
            raise LossError(
                f"the loss returned shape {list(output.shape)} for a batch of {len(y)}; it must "
                f"return the batch mean, of shape [], or per-example values, of shape [{len(y)}]"
            )
        if not output.requires_grad:
            raise LossError("the loss has no gradient: its result is detached from q's parameters")
        return output

    @staticmethod
    def differentiate(total: Tensor, inputs: list[Tensor]) -> list[Tensor]:
        try:
            return list(torch.autograd.grad(total, inputs, materialize_grads=True))
        except Exception as error:
            raise LossError(f"the loss has no gradient: backward raised {told(error)}") from error

    def _probe(self, chart: Chart, x: Array, y: Tensor) -> tuple[Tensor, Array]:
        points = torch.tensor(x, requires_grad=True)
        output = self(chart.parameters(points), y)
        (gradient,) = self.differentiate(len(y) * output.mean(), [points])
        return output.detach(), gradient.numpy()
