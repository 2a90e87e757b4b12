"""A trained network with a sandwich on its last layer, and how it is saved."""

import copy
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor

from ...families.base import Family
from ...nn.base import at_least_float32
from ..archive import read_archive, write_archive
from ..coordinates import head_of
from ..storage import StorageError
from .likelihoods import LIKELIHOODS, Parts, centre_of
from .sandwich import Sandwich

FORMAT_VERSION = 1


class Linearised(torch.nn.Module):
    """A trained network that returns a `Family`, from `linearise` or `Linearised.load`.

    Attributes:
        model: A frozen copy of the network, in evaluation mode.
        scale: For each part of θ, the factor by which the refits multiply the sandwich's standard
            deviation.
        scale_error: The relative standard error of the refits' spread, by the jackknife. It is
            rough with three refits, and leaves out how the data set differs from others.
        metadata: A dictionary of your own that JSON can hold. It is saved with the weights.
    """

    noise: Tensor | None

    def __init__(
        self, model: torch.nn.Module, layer: str, likelihood: str, size: int | None
    ) -> None:
        super().__init__()
        self.model = model
        self.head = head_of(LIKELIHOODS[likelihood].family, size, None)
        self.sandwiches = torch.nn.ModuleDict()
        # For a model that predicts only means: ln σ² and the variance of that estimate.
        self.register_buffer("noise", None)
        self.scale: dict[str, float] = {}
        self.scale_error: dict[str, float] = {}
        self.metadata: dict[str, Any] = {}
        self._layer, self._likelihood, self._size = layer, likelihood, size

    def forward(self, x: Any) -> Family:
        centre, features = self._read(x)
        variances = {
            part: variance * self.scale[part] ** 2
            for part, variance in self._variances(centre, features).items()
        }
        if self.noise is not None:
            variances["variance"] = self.noise[1].expand_as(centre["mean"])
        raw = LIKELIHOODS[self._likelihood].raw(centre, variances)
        return self.head(raw.to(at_least_float32(self._linear.weight[:0]).dtype))

    def covariance(self, x: Any) -> dict[str, Tensor]:
        """The sandwich before it is scaled, as float64 [rows, outputs, outputs].

        It is the covariance of the logits for ``"probs"``, of μ for ``"mean"``, and of the
        logarithm for ``"rate"`` and ``"variance"``.
        """
        _, features = self._read(x)
        return {part: sandwich.covariance(features) for part, sandwich in self._sandwiches()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.npz`` archive of all weights and JSON, whole or not at all."""
        about = {
            "layout": {"layer": self._layer, "likelihood": self._likelihood, "size": self._size},
            "scale": self.scale,
            "scale_error": self.scale_error,
            "metadata": self.metadata,
        }
        tensors = {  # NumPy has no bfloat16
            name: x.float() if x.dtype == torch.bfloat16 else x
            for name, x in self.state_dict().items()
        }
        write_archive(path, FORMAT_VERSION, about, tensors)

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: torch.nn.Module) -> Self:
        """Read what `save` wrote. The file holds no code, and none is run.

        Args:
            path: The archive.
            model: A network of the same architecture, trained or not. It is copied, and the result
                has its device and dtype.

        Raises:
            StorageError: If the file is damaged, or has a newer format.
            ValueError: If ``model`` does not fit the weights.
        """
        model = frozen_copy("model", model)
        about, tensors = read_archive(path, FORMAT_VERSION)
        try:
            new = cls(model, **about["layout"])
            new.noise, new.metadata = tensors.get("noise"), dict(about["metadata"])
            for part in new._parts():
                stored = (tensors[f"sandwiches.{part}.{name}"] for name in ("root", "factors"))
                new.sandwiches[part] = Sandwich(*stored)
                new.scale[part] = float(about["scale"][part])
                new.scale_error[part] = float(about["scale_error"][part])
        except (KeyError, TypeError, ValueError) as error:
            raise StorageError(f"{path} is damaged, or is not from linearise") from error
        try:
            new.load_state_dict(tensors)
        except RuntimeError as error:
            cause = " ".join(str(error).splitlines()[1].split())
            raise ValueError(f"model does not fit the weights in {path}: {cause}") from None
        return new.to(new._linear.weight.device).eval()

    @property
    def _linear(self) -> Any:
        return self.model.get_submodule(self._layer)

    def _parts(self) -> tuple[str, ...]:
        """The parts of θ that the network predicts."""
        return LIKELIHOODS[self._likelihood].parts if self.noise is None else ("mean",)

    def _sandwiches(self) -> Iterable[tuple[str, Any]]:
        return self.sandwiches.items()

    def _read(self, x: Any) -> tuple[Parts, Tensor]:
        """One forward pass: the centre, and the last layer's inputs with a 1 for its bias."""
        with linear_calls([self._linear]) as calls:
            _, centre = centre_of(self.model(x), self._likelihood)
        features = calls[-1][1].double()
        rows = len(next(iter(centre.values())))
        if features.shape[:-1].numel() != rows:
            raise ValueError(
                f"the last linear layer, {self._layer!r}, must get one vector for each of the "
                f"{rows} rows, got {list(features.shape)}: pool before it"
            )
        if self.noise is not None:
            centre["variance"] = self.noise[0].expand_as(centre["mean"])
        features = features.reshape(rows, features.shape[-1])
        biases = int(self._linear.bias is not None)
        return centre, torch.nn.functional.pad(features, (0, biases), value=1.0)

    def _variances(self, centre: Parts, features: Tensor) -> Parts:
        """Unscaled, and positive even if all features are 0, since evidence must be finite."""
        return {
            part: (
                sandwich.contrast_variance(features, centre[part])
                if self._likelihood == "categorical"
                else sandwich.variances(features)
            ).clamp(min=1e-200)
            for part, sandwich in self._sandwiches()
        }


def frozen_copy(name: str, model: torch.nn.Module) -> torch.nn.Module:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module, got {type(model).__name__}")
    return copy.deepcopy(model).eval().requires_grad_(False)


@contextmanager
def linear_calls(layers: Iterable[torch.nn.Module]) -> Iterator[list[tuple[Any, Tensor]]]:
    """Collects each of these layers that this thread calls, with its input."""
    calls, thread = [], threading.get_ident()

    def record(layer: torch.nn.Module, args: Any, kwargs: Any, _: Any) -> None:
        if threading.get_ident() == thread:
            calls.append((layer, args[0] if args else kwargs["input"]))

    hooks = [layer.register_forward_hook(record, with_kwargs=True) for layer in layers]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()
