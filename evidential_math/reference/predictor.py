"""What is deployed: a network with its calibration, in one file."""

import copy
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor

from .._devices import placed
from . import probe
from .archive import Archive, Contents, File, class_of, load_as, write_archive
from .parameters import parameters_of

if TYPE_CHECKING:
    from ..evaluation.calibration import Calibration


class Predictor(torch.nn.Module):
    """A trained network that predicts intervals or sets, and is saved as one file.

    `distil`, `linearise` and a table's `audit` return predictors. Calling one gives its network's
    distribution, and `load` opens its file.

    Args:
        network: Returns a family, or a distribution of y. It is copied, and the copy is frozen.

    Attributes:
        calibration: What `calibrate` learnt, or None.
        example: Made-up rows of x, by which `load` recognises a network of your own. Each entry is
            drawn within its range in your rows. `calibrate` makes them, if x is a tensor.
        metadata: A dictionary of your own that JSON can hold. It is saved with the weights.
    """

    calibration: "Calibration | None" = None
    example: Any = None
    _kind: ClassVar[str] = "network"  # of its file

    def __init__(self, network: torch.nn.Module | None) -> None:
        super().__init__()
        self.metadata: dict[str, Any] = {}
        if network is not None:  # a subclass holds its own
            self.network = frozen_copy("network", network)
            self.training = False

    def forward(self, x: Any) -> Any:
        """The network's distribution, which the calibration does not change."""
        return self.network(x)

    def train(self, mode: bool = True) -> Self:
        """The network stays as it was measured: no dropout, and no new batch statistics."""
        super().train(False)
        self.training = mode
        return self

    @torch.no_grad()
    def calibrate(self, x: Any, y: Any = None, **options: Any) -> Self:
        """Keep the result of `em.calibrate` for held-out rows, and return this predictor.

        Without y, x yields batches ``(x, y)`` or ``(x, y, groups)``, as a `DataLoader` does. The
        options are those of `em.calibrate`.
        """
        from ..evaluation.calibration import calibrate  # SciPy loads on first use

        def predicted(x: Any, y: Any, groups: Any = None) -> tuple[Any, ...]:
            q = self(x)
            if self._kind == "network" and self.example is None and isinstance(x, Tensor):
                self.example = probe.made_up([x])
            return q, self._labels(y), self._groups(x, groups)

        if y is None and (hasattr(x, "shape") or isinstance(x, Mapping)):
            raise TypeError("y is missing: pass the labels, or an iterable of batches (x, y)")
        if y is None:
            self.calibration = calibrate(itertools.starmap(predicted, x), **options)
        else:
            q, y, groups = predicted(x, y, options.pop("groups", None))
            self.calibration = calibrate(q, y, groups=groups, **options)
        return self

    @torch.no_grad()
    def interval(self, x: Any, level: float = 0.9, *, groups: Any = None) -> tuple[Tensor, Tensor]:
        """(low, high), which hold y with a probability of at least ``level``.

        See `Calibration.interval`. It needs `calibrate` first.
        """
        return self._calibrated().interval(self(x), level, groups=self._groups(x, groups))

    @torch.no_grad()
    def prediction_set(self, x: Any, level: float = 0.9, *, groups: Any = None) -> Tensor:
        """Booleans [..., K], which hold the label with a probability of at least ``level``.

        See `Calibration.prediction_set`. It needs `calibrate` first.
        """
        return self._calibrated().prediction_set(self(x), level, groups=self._groups(x, groups))

    def save(self, path: File) -> None:
        """Write one ``.npz`` file of numbers and JSON, whole or not at all.

        Raises:
            ValueError: If the network cannot predict for `example`, or none is known.
        """
        about, tensors = self._contents()
        about |= {"kind": self._kind, "metadata": self.metadata}
        if self.calibration is not None:
            more, numbers = self.calibration._contents()
            about, tensors = about | more, tensors | numbers
        write_archive(path, about, tensors)

    @classmethod
    def load(cls, path: File, model: Any = None) -> Self:
        """`em.load`, for a file that must hold this kind of predictor."""
        return load_as(cls, path, model)

    def _groups(self, x: Any, groups: Any) -> Any:
        """Those that were passed, unless x itself names them."""
        return groups

    def _labels(self, y: Any) -> Any:
        """As the network's distribution takes them."""
        return y

    def _calibrated(self) -> "Calibration":
        if self.calibration is None:
            raise ValueError("the predictor has no calibration: call calibrate on held-out rows")
        return self.calibration

    def _contents(self) -> Contents:
        """The description and the tensors of the network."""
        tensors, example = dict(self.state_dict()), self.example
        unseen = self._kind == "network" and example is None and self.calibration is None
        if unseen and (example := probe.guessed(self)) is None:
            raise ValueError(
                "load recognises the network by made-up rows: call calibrate first, or set "
                "`example` to a few valid rows, which the file will hold"
            )
        if example is not None:
            try:
                tensors |= probe.record(self._outputs, example, self._weight)
            except Exception as error:  # the network is the user's, and may raise anything
                raise ValueError(
                    f"the network fails on the made-up rows by which load recognises it ({error}): "
                    "set `example` to a few valid rows, which the file will hold"
                ) from error
        return {"activations": probe.activations(self)}, tensors

    @classmethod
    def _from_archive(cls, archive: Archive, model: Any) -> Self:
        new = cls._restored(archive, model)
        with archive.parsing():
            new.metadata = dict(archive.about["metadata"])
        if "calibration" in archive.about:
            new.calibration = class_of("calibration")._from_archive(archive)
        return new.eval()

    @classmethod
    def _restored(cls, archive: Archive, model: Any) -> Self:
        """The inverse of `_contents`."""
        new = cls(None)
        new.network = frozen_copy("model", required(archive, model))
        fill(new.network, archive, "network.")
        return new._recognised(archive)

    def _recognised(self, archive: Archive) -> Self:
        """This predictor, if it computes what the saved one did."""
        self.example = probe.recorded(archive.tensors)
        other = f"model does not compute what the network in {archive.path} did"
        for name, ours in probe.activations(self).items():
            with archive.parsing():
                theirs = dict(archive.about.get("activations", {}).get(name, {}))
            if any(ours.get(key, value) != value for key, value in theirs.items()):
                raise ValueError(f"{other}: {name} is {ours}, and was {theirs}")
        try:
            same = self.example is None or probe.agrees(
                self._outputs, archive.tensors, self._weight
            )
        except Exception as error:  # the network is the user's, and may raise anything
            raise ValueError(f"{other}: {error}") from error
        if not same:
            raise ValueError(f"{other}: its weights fit, but an activation or another step differs")
        return self

    @property
    def _weight(self) -> Any:
        """One that has the device and the dtype in which the network computes."""
        return next(self.parameters(), torch.empty(0))

    def _outputs(self, x: Tensor) -> Tensor:
        """[rows, outputs], by which the network is recognised."""
        return torch.cat([z.reshape(len(x), -1) for z in parameters_of(self(x)).values()], -1)


def frozen_copy(name: str, model: torch.nn.Module) -> torch.nn.Module:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module, got {type(model).__name__}")
    return copy.deepcopy(model).eval().requires_grad_(False)


def required(archive: Archive, model: Any) -> Any:
    if model is None:
        raise ValueError(
            f"{archive.path} holds the weights of a network of your own, and not its code: open it "
            "in Python with em.load(path, model)"
        )
    return model


def fill(network: torch.nn.Module, archive: Archive, prefix: str, assign: bool = False) -> None:
    """Copy the stored weights into a network. With ``assign`` they keep their dtype, on the CPU."""
    weights, like = archive.under(prefix), next(network.parameters(), torch.empty(0))
    try:
        if not assign:
            weights = {name: placed(x, like.device) for name, x in weights.items()}
        network.load_state_dict(weights, assign=assign)
    except RuntimeError as error:
        cause = " ".join(str(error).splitlines()[1].split())
        raise ValueError(f"model does not fit the weights in {archive.path}: {cause}") from None


Predictor.__module__ = "evidential_math"  # the path by which pickles name it
