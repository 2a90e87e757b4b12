"""A trained network with a sandwich on its last layer, and how it is saved."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..._devices import in_float64, placed
from ...families.base import Family
from ...families.likelihood import Parts, likelihood_of
from ...nn.base import at_least_float32
from ...nn.twins import second_head
from ..archive import Archive, Contents
from ..predictor import Predictor, fill, frozen_copy, required
from .layers import LastLayers, watching
from .passes import own_centre_of, run, widened
from .rows import is_loader, split
from .sandwich import Sandwich

_MOST_NUMBERS = 1 << 20  # in any one temporary, however many rows are predicted


class Linearised(Predictor):
    """The `Predictor` that `linearise` returns: a trained network whose output is a `Family`.

    Attributes:
        model: A frozen copy of the network. It stays in evaluation mode, also after `train`.
        scale: For each part of θ, the factor by which the refits multiply the sandwich's standard
            deviation. With several outputs, other than classes, it is a list of one for each.
        scale_error: The relative standard error of the refits' spread, by the jackknife. It is
            rough with few refits, and leaves out how the data set differs from others.
        refits: How many there were. It is None for a predictor that version 0.1 saved.
    """

    noise: Tensor | None
    refits: int | None = None
    _kind = "linearised"

    def __init__(
        self,
        model: torch.nn.Module,
        likelihood: str,
        size: int | None,
        sources: dict[str, LastLayers],
    ) -> None:
        super().__init__(None)
        self.model = model
        self.head = second_head(likelihood_of(likelihood), None, size)
        self.sandwiches: Any = torch.nn.ModuleDict()  # one for each source
        # For a model that predicts only means: ln σ² and the variance of that estimate.
        self.register_buffer("noise", None)
        self.scale: dict[str, Any] = {}
        self.scale_error: dict[str, Any] = {}
        self._likelihood, self._size, self._sources = likelihood, size, sources

    def forward(self, x: Any) -> Family:
        dtype = at_least_float32(self._weight[:0]).dtype

        def raw(centre: Parts, features: Parts) -> Parts:
            variances = {
                part: variance * placed(self.scale[part], variance.device, variance.dtype) ** 2
                for part, variance in self._variances(centre, features).items()
            }
            if self.noise is not None:
                centre["variance"], variances["variance"] = (
                    values.expand_as(centre["mean"]) for values in self.noise
                )
            return {"raw": likelihood_of(self._likelihood)._raw(centre, variances).to(dtype)}

        return self.head(self._map(raw, x)["raw"].to(self._weight.device))

    def covariance(self, x: Any) -> dict[str, Tensor]:
        """The sandwich before it is scaled, as float64 [rows, outputs, outputs].

        It is the covariance of the logits for ``"probs"``, of μ for ``"mean"``, and of the
        logarithm for ``"rate"`` and ``"variance"``. Outputs of different layers count as
        independent. On a device without float64, it is on the CPU.
        """

        def blocks(centre: Parts, features: Parts) -> Parts:
            found = {part: z.new_zeros(*z.shape, z.shape[1]) for part, z in centre.items()}
            for key, source in self._sources.items():
                whole = found[source.part]
                at = source.of(torch.arange(whole.shape[1], device=whole.device))
                whole[:, at.unsqueeze(-1), at] = self.sandwiches[key].covariance(features[key])
            return found

        return self._map(blocks, x)

    def calibrate(self, x: Any, y: Any = None, **options: Any) -> Self:
        """As `Predictor.calibrate`, and also from batches that hold their labels. NaN is a gap."""
        options.setdefault("ignore_index", np.nan)
        if y is None and is_loader(x):
            x = (b if isinstance(b, tuple | list) else split(b, "a batch of x") for b in x)
        return super().calibrate(x, y, **options)

    def _contents(self) -> Contents:
        layout = {"likelihood": self._likelihood, "size": self._size, "sources": self._sources}
        about, tensors = super()._contents()
        about |= {"layout": layout, "scale": self.scale, "scale_error": self.scale_error}
        return about | {"refits": self.refits}, tensors

    @classmethod
    def _restored(cls, archive: Archive, model: Any) -> Self:
        """The result has the device and the dtype of ``model``."""
        model, about = frozen_copy("model", required(archive, model)), archive.about
        with archive.parsing():
            layout = about["layout"]
            if about["format_version"] == 1:
                layout["sources"] = _of_one_layer(layout.pop("layer"), about["scale"])
            sources = {key: LastLayers(*fields) for key, fields in layout.pop("sources").items()}
            new = cls(model, sources=sources, **layout)
            new.noise, new.refits = archive.tensors.get("noise"), about.get("refits")
            for key, source in sources.items():
                new.sandwiches[key] = Sandwich(**archive.under(f"sandwiches.{key}."))
                for name in "scale", "scale_error":
                    getattr(new, name)[source.part] = np.array(
                        about[name][source.part], float
                    ).tolist()
        fill(model, archive, "model.")
        new._follow_model()
        return new._recognised(archive)

    def __getstate__(self) -> dict[str, Any]:
        """With plain tuples, so that a pickle names no private class."""
        return super().__getstate__() | {"_sources": {k: (*x,) for k, x in self._sources.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_layer" in state:  # saved whole by version 0.1
            state["_sources"] = _of_one_layer(state.pop("_layer"), state["scale"])
        super().__setstate__(state)
        self._sources = {key: LastLayers(*fields) for key, fields in self._sources.items()}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to`, `half` and their like convert the network alone: the sandwich needs float64."""
        if recurse:
            self.model._apply(fn)
        self._follow_model()
        return self

    def _follow_model(self) -> None:
        device = in_float64(self._weight[:0]).device
        self.sandwiches._apply(lambda x: x.to(device))
        self.noise = None if self.noise is None else self.noise.to(device)

    @property
    def _weight(self) -> Any:
        """Of a last layer, whose device and dtype the result has."""
        calls = (call for source in self._sources.values() for call in source.calls)
        return self.model.get_submodule(next(calls)[0]).weight

    def _has_bias(self, source: LastLayers) -> bool:
        layers = [self.model.get_submodule(name) for name, _ in source.calls]
        return not layers or any(layer.bias is not None for layer in layers)

    def _read(self, x: Any) -> tuple[Parts, dict[str, list[Tensor]]]:
        """One forward pass: the centre, and the inputs of each source's layers, as they are."""
        seen: dict[str, list[Tensor]] = {
            name: [] for source in self._sources.values() for name, _ in source.calls
        }
        with watching(self.model, seen, lambda name, inputs, _: seen[name].append(inputs)):
            _, centre = own_centre_of(run(self.model, x), likelihood_of(self._likelihood))
        rows = len(next(iter(centre.values())))

        def inputs(name: str, index: int) -> Tensor:
            shapes = [list(values.shape) for values in seen[name]]
            if len(shapes) < -index or seen[name][index].shape[:-1].numel() != rows:
                raise ValueError(
                    f"the last linear layer, {name!r}, must get one vector for each of the "
                    f"{rows} rows, but its inputs had the shapes {shapes}"
                )
            return seen[name][index].reshape(rows, shapes[index][-1])

        return centre, {key: [inputs(*c) for c in s.calls] for key, s in self._sources.items()}

    def _outputs(self, x: Any) -> Tensor:
        return torch.cat(list(widened(self._read(x)[0]).values()), -1)

    def _features(self, inputs: dict[str, list[Tensor]], rows: slice, like: Tensor) -> Parts:
        """For each source, its layers' inputs side by side, with a 1 for their bias."""
        return {
            key: torch.cat(
                [
                    *(in_float64(values[rows]) for values in inputs[key]),
                    like.new_ones(len(like), int(self._has_bias(source))),
                ],
                -1,
            )
            for key, source in self._sources.items()
        }

    def _map(self, compute: Callable[[Parts, Parts], Parts], x: Any) -> Parts:
        """``compute(centre, features)`` for all rows, of which it gets a few at a time."""
        centre, inputs = self._read(x)
        first = next(iter(centre.values()))
        roots = [sandwich.root for sandwich in self.sandwiches.values()]
        widest = max(4 * first.shape[1], *(max(len(root), root[0].numel()) for root in roots))
        step = max(1, _MOST_NUMBERS // widest)
        results: Parts = {}
        for start in range(0, max(len(first), 1), step):
            rows = slice(start, start + step)
            few = widened(centre, rows)
            features = self._features(inputs, rows, next(iter(few.values())))
            for name, values in compute(few, features).items():
                if name not in results:
                    results[name] = values.new_empty(len(first), *values.shape[1:])
                results[name][rows] = values
        return results

    def _variances(self, centre: Parts, features: Parts) -> Parts:
        """Unscaled, and positive even if all features are 0, since evidence must be finite."""
        found = {part: torch.empty_like(values) for part, values in centre.items()}
        for key, (part, columns, _) in self._sources.items():
            if likelihood_of(self._likelihood)._kind == "classes":
                found[part] = self.sandwiches[key].contrast_variance(features[key], centre[part])
            else:
                found[part][:, columns or slice(None)] = self.sandwiches[key].variances(
                    features[key]
                )
        return {part: values.clamp(min=1e-200) for part, values in found.items()}


def _of_one_layer(layer: str, parts: dict[str, Any]) -> dict[str, LastLayers]:
    """Format version 1 took every output from the last call of one layer."""
    return {part: LastLayers(part, None, [(layer, -1)]) for part in parts}
