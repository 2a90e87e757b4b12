"""What an ensemble is trained on, and how."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from .. import _checks
from .._devices import convertible
from ..families.base import Family
from ..losses import inner_loss, outer_loss
from ..nn.base import require_size
from .parameters import parameters_of

Simulator = Callable[[np.random.Generator], tuple[Any, Any]]
ENGINES = "fused", "batched", "loop"


def as_data(values: Any, name: str = "the data") -> Tensor:
    """A tensor without its gradient, or a copy of an array or a list in NumPy's dtype."""
    if isinstance(values, Tensor):
        return convertible(values, name).detach()
    if np.ma.is_masked(values):
        raise ValueError(f"{name} must have no masked values: drop their rows, or fill them")
    return torch.from_numpy(convertible(np.array(values)))


@contextmanager
def training_mode() -> Iterator[None]:
    """Undoes what the caller may have switched on that would keep a model from learning."""
    # Autocast keeps its casts of the weights until its block ends, and would miss every step.
    caching = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_autocast_cache_enabled(caching)


def cosine_decay(progress: Any) -> Any:
    """The share of the learning rate that is left, from 1 at progress 0 to 0 at progress 1."""
    return np.cos(0.5 * np.pi * progress) ** 2


def _hold_python_numbers(settings: object) -> None:
    """Replace NumPy's scalars in a frozen dataclass: neither JSON nor ctypes takes them."""
    for name, value in vars(settings).items():
        if isinstance(value, np.generic):
            object.__setattr__(settings, name, value.item())


@dataclass(frozen=True)
class Objective:
    """One of the paper's three losses, as ``loss(prediction, y)`` with a value for each example.

    Unlike a function that does the same, it can be compiled into the fused engine.

    Attributes:
        kind: ``"likelihood"`` is −ln p(y) of a first-order distribution. ``"inner"`` and
            ``"outer"`` are `inner_loss` and `outer_loss` of a second-order one.
        entropy_weight: λ, for the last two.

    >>> import evidential_math as em
    >>> Objective("outer", entropy_weight=0.01)(em.Beta(7.0, 3.0), 1)
    tensor(0.3849)
    """

    kind: Literal["likelihood", "inner", "outer"] = "likelihood"
    entropy_weight: float = 0.0

    def __post_init__(self) -> None:
        if self.kind not in ("likelihood", "inner", "outer"):
            raise ValueError(f"kind must be 'likelihood', 'inner' or 'outer', got {self.kind!r}")
        if not math.isfinite(self.entropy_weight):
            raise ValueError(f"entropy_weight must be finite, got {self.entropy_weight}")
        if self.kind == "likelihood" and self.entropy_weight != 0:
            raise ValueError("entropy_weight needs the kind 'inner' or 'outer'")
        _hold_python_numbers(self)

    def __call__(self, prediction: Any, y: Any) -> Tensor:
        if self.kind != "likelihood":
            loss = inner_loss if self.kind == "inner" else outer_loss
            return loss(prediction, y, entropy_weight=self.entropy_weight, reduction="none")
        if not isinstance(prediction, Distribution) or isinstance(prediction, Family):
            raise TypeError(
                f"the model returned a {type(prediction).__name__}, but the likelihood needs a "
                "distribution of y: end the model with a first-order head such as "
                "em.nn.NormalHead, or pass another loss"
            )
        shape = prediction.batch_shape + prediction.event_shape
        y = torch.as_tensor(convertible(y, "y"))
        if y.shape != shape:  # log_prob would broadcast [N] against [N, 1] without a word
            raise ValueError(f"y has shape {list(y.shape)}, but the model predicts {list(shape)}")
        return -prediction.log_prob(y)


@dataclass(frozen=True, eq=False)
class Plan:
    """An ensemble: networks that are each trained with Adam, on their own data.

    A member's data, initial weights and order of batches depend only on the seed and its index.

    Attributes:
        make_model: Returns a new `torch.nn.Module`. torch's global generator is seeded for it.
        sample_data: ``sample_data(rng)`` returns a training set (x, y), as tensors or arrays with
            the examples on axis 0. ``rng`` is the member's `numpy.random.Generator`, and torch's
            global generator is seeded too. Floating-point data take the model's dtype.
        inputs: The x at which predictions are kept. The networks themselves are not kept.
        loss: ``loss(model(x), y)``: a batch mean, or values that are then averaged.
        members: d, the number of networks.
        seed: A non-negative integer.
        epochs: Passes over the data, each in a new order. The last batch may be smaller.
        learning_rate: Adam's, in the first epoch. Its other settings are torch's defaults. By
            default a pilot of four networks takes the lowest rate, from 0.001 to 0.1, at which
            they come to rest in these epochs. A stored ensemble keeps its own.
        schedule: ``"cosine"`` lowers the rate towards 0 after each epoch, as torch's
            `CosineAnnealingLR` does, so that the weights come to rest. ``"constant"`` is the
            paper's protocol: the weights keep jittering, and more data do not lessen that.
        batch_size: Examples in a step.
        weight_decay: As in `torch.optim.Adam`: that multiple of a weight joins its gradient.
        record_every: Keep predictions after every so many epochs, and not only after the last.
        read: Turns the model's output into the named tensors to keep. By default, a second-order
            distribution gives its constructor's arguments, and a first-order one its θ under the
            names of `marginals`: ``"probs"``, ``"rate"``, or ``"mean"`` and ``"variance"``.
            A tensor is kept as ``"output"``.
        engine: ``"auto"`` takes the first of these that can train the members. ``"fused"`` is
            machine code for the CPU, for an `Objective` or most published methods on a
            `torch.nn.Sequential` of linear layers, softplus, ReLU or tanh, and a head.
            ``"batched"`` trains all at once with
            `torch.vmap`, on a GPU in CUDA graphs. ``"loop"`` trains one after the other, and
            alone takes hooks, autocast and models that keep a state in Python.
    """

    make_model: Callable[[], torch.nn.Module]
    sample_data: Simulator
    inputs: Any
    _: KW_ONLY
    loss: Callable[[Any, Tensor], Tensor] = Objective()
    members: int = 100
    seed: int = 0
    epochs: int = 500
    learning_rate: float | None = None
    schedule: Literal["constant", "cosine"] = "cosine"
    batch_size: int = 64
    weight_decay: float = 0.0
    record_every: int | None = None
    read: Callable[[Any], dict[str, Tensor]] = parameters_of
    engine: Literal["auto", "fused", "batched", "loop"] = "auto"

    def __post_init__(self) -> None:
        if isinstance(self.make_model, torch.nn.Module):
            raise TypeError("make_model must return a new model each time, and not be one")
        for name in "make_model", "sample_data", "loss", "read":
            if not callable(value := getattr(self, name)):
                raise TypeError(f"{name} must be callable, got {type(value).__name__}")
        for name in "members", "epochs", "batch_size":
            require_size(name, getattr(self, name))
        require_size("seed", self.seed, 0)
        if self.record_every is not None:
            require_size("record_every", self.record_every)
        if self.learning_rate is not None:
            _checks.positive("learning_rate", self.learning_rate)
        _checks.nonnegative("weight_decay", self.weight_decay)
        if self.schedule not in ("constant", "cosine"):
            raise ValueError(f"schedule must be 'constant' or 'cosine', got {self.schedule!r}")
        if self.engine not in ("auto", *ENGINES):
            raise ValueError(f"engine must be 'auto' or one of {ENGINES}, got {self.engine!r}")
        _hold_python_numbers(self)

    def _rates(self, epochs: range) -> np.ndarray:
        """The learning rate of each epoch."""
        assert self.learning_rate is not None, "train_ensembles chooses it"
        progress = np.arange(epochs.start, epochs.stop) / self.epochs * (self.schedule == "cosine")
        return self.learning_rate * cosine_decay(progress)

    @property
    def _recorded_epochs(self) -> list[int]:
        """After how many epochs the predictions are kept."""
        every = self.record_every or self.epochs
        return [*range(every, self.epochs, every), self.epochs]
