"""Finds the linear layers that each of a network's outputs comes from."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import constraints

from ..._devices import placed
from ...families.likelihood import Likelihood, Parts
from .passes import centre_of, copy_for, run

Call = tuple[str, int]  # a layer's name, and which of its calls in a pass: −1 for the last
_FAR = 1000.0  # beyond any offset of a logit or a log rate, and within float16


class LastLayers(NamedTuple):
    """Some outputs, and the calls of linear layers that reach them through no other.

    Attributes:
        part: The part of θ.
        columns: Its outputs, or None for all.
        calls: Empty for a constant, such as one learned σ for all rows.
    """

    part: str
    columns: list[int] | None
    calls: list[Call]

    def of(self, values: Tensor) -> Tensor:
        return values if self.columns is None else values[..., self.columns]


@contextmanager
def watching(
    model: torch.nn.Module,
    names: Iterable[str],
    watch: Callable[[str, Tensor, Tensor], Tensor | None],
) -> Iterator[None]:
    """Shows this thread's calls of these layers to ``watch``, which may return another output."""
    thread, layers = threading.get_ident(), {model.get_submodule(name): name for name in names}

    def hook(layer: torch.nn.Module, args: Any, kwargs: Any, output: Any) -> Tensor | None:
        if threading.get_ident() != thread:
            return None
        if not isinstance(output, Tensor):
            raise TypeError(
                f"{type(layer).__name__} is a torch.nn.Linear, but returns a "
                f"{type(output).__name__}: make it a Module that holds a Linear"
            )
        return watch(layers[layer], args[0] if args else kwargs["input"], output)

    hooks = [layer.register_forward_hook(hook, with_kwargs=True) for layer in layers]
    try:
        yield
    finally:
        for handle in hooks:
            handle.remove()


class Trace:
    """A pass over a few rows, which can be replayed with other outputs of its linear layers.

    Attributes:
        likelihood: The model's.
        centre: What the model predicted.
    """

    def __init__(self, model: torch.nn.Module, x: Any, likelihood: Likelihood | None) -> None:
        self._model, self._x = model, x
        self._names = [name for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)]
        self._outputs: dict[str, list[Tensor]] = {name: [] for name in self._names}
        self._random = torch.Generator().manual_seed(0)
        with watching(model, self._names, lambda name, _, z: self._outputs[name].append(z.clone())):
            result = run(model, copy_for(model, x))
        self.likelihood, self.centre = centre_of(result, likelihood)
        self._is_bare = not isinstance(result, torch.distributions.Distribution)

    def sources(self) -> dict[str, LastLayers]:
        """One for each group of outputs that share their layers. A part's first has its name."""
        calls = [(name, -1 - i) for name, zs in self._outputs.items() for i in range(len(zs))]
        moved = dict(self._moved(calls))
        if not moved:
            raise ValueError("the model must end in a torch.nn.Linear, but none moves its output")
        if (
            self._is_bare
            and self.likelihood.parts[self.likelihood._mean_part] is not constraints.real
        ):
            self._require_unbounded(moved)
        sources = {}
        for part, values in self.centre.items():
            groups: dict[tuple[Call, ...], list[int]] = {}
            for column in range(values.shape[1]):
                # A softmax ties each class to the layers of all.
                own = (
                    call
                    for call, flags in moved.items()
                    if self.likelihood._kind == "classes" or flags[part][column]
                )
                groups.setdefault(tuple(own), []).append(column)
            for index, (group, columns) in enumerate(groups.items()):
                usable = self._by_row(group, values[:, columns])
                source = LastLayers(part, columns if len(groups) > 1 else None, usable)
                sources[f"{part}{index or ''}"] = source
        return sources

    def weight_norms(self, call: Call) -> Tensor:
        """For each of the layer's outputs, the norm of its weights and bias."""
        layer: Any = self._model.get_submodule(call[0])
        squares = layer.weight.cpu().double().square().sum(-1)
        return (squares if layer.bias is None else squares + layer.bias.cpu().double() ** 2).sqrt()

    def units(self, source: LastLayers) -> Tensor:
        """The norm of each output's weights in its own units, as a model may rescale its layer."""
        centre = self.centre[source.part]
        squares = source.of(torch.zeros_like(centre[0]))
        for call in source.calls:
            norms, z = self.weight_norms(call), self._output(call)
            if centre.shape[1] == 1:  # a lone mean shares its damping with its variance
                norms = norms.square().mean(0, True).sqrt()
            shifted = self._replay({call: z + placed(norms, z.device, z.dtype)})[source.part]
            squares += source.of(shifted - centre).square().mean(0)
        return squares.sqrt()

    def _output(self, call: Call) -> Tensor:
        return self._outputs[call[0]][call[1]]

    def _replay(self, changes: Mapping[Call, Tensor]) -> Parts:
        """Every other call gives what it gave, so that no change passes through a linear layer."""
        left = {name: len(zs) for name, zs in self._outputs.items()}

        def replace(name: str, _: Tensor, z: Tensor) -> Tensor | None:
            call, left[name] = (name, -left[name]), left[name] - 1
            # A change may send the pass another way, as in a mixture of experts.
            if left[name] < 0 or self._output(call).shape != z.shape:
                return None
            return changes.get(call, self._output(call)).clone()

        with watching(self._model, self._names, replace):
            return centre_of(run(self._model, copy_for(self._model, self._x)), self.likelihood)[1]

    def _uniform(self, call: Call, low: float, high: float) -> Tensor:
        z = self._output(call)
        values = torch.empty(z.shape, device="cpu").uniform_(low, high, generator=self._random)
        return placed(values, z.device, z.dtype)

    def _moved(self, calls: list[Call]) -> Iterator[tuple[Call, dict[str, list[bool]]]]:
        """Those of the calls that move any output, with a flag for each. It halves the list."""
        # Such values are valid as a scale or a probability, and saturate no activation.
        centre = self._replay({call: self._uniform(call, 0.25, 0.75) for call in calls})
        flags = {part: (x != self.centre[part]).any(0).tolist() for part, x in centre.items()}
        if not any(map(any, flags.values())):
            return
        if len(calls) == 1:
            yield calls[0], flags
        else:
            yield from self._moved(calls[: len(calls) // 2])
            yield from self._moved(calls[len(calls) // 2 :])

    def _by_row(self, calls: tuple[Call, ...], values: Tensor) -> list[Call]:
        """Those that get one vector for each row. Only a constant may have none."""
        usable = [c for c in calls if self._output(c).shape[:-1].numel() == len(values)]
        if usable or (not calls and (values == values[0]).all()):
            return usable
        if not calls:
            raise ValueError("each of the model's outputs must come from a torch.nn.Linear")
        raise ValueError(
            f"the last linear layer, {calls[-1][0]!r}, must get one vector for each of the "
            f"{len(values)} rows, got {list(self._output(calls[-1]).shape[:-1])}: pool before it"
        )

    def _require_unbounded(self, moved: Mapping[Call, dict[str, list[bool]]]) -> None:
        """A logit or a log rate can take either sign, unlike a probability or a rate."""
        (part,) = self.centre
        far = {call: self._uniform(call, -_FAR, _FAR) for call in moved}
        values = torch.cat(
            [self._replay({call: sign * z for call, z in far.items()})[part] for sign in (1, -1)]
        )
        varies = (values > values.amin(0)).any(0)
        if self.likelihood._kind == "classes":  # log-probabilities are logits too
            bounded = varies.any() & (values >= 0).all()
        else:
            bounded = (varies & ((values >= 0).all(0) | (values <= 0).all(0))).any()
        if bounded:
            name, meaning = self.likelihood.name, self.likelihood._centre_is
            raise ValueError(
                f"the likelihood {name!r} takes {meaning}, but the model's output cannot change "
                "its sign, as after a sigmoid, a softmax or a softplus: remove that last step, or "
                f"return a distribution such as {self.likelihood._first_order.__name__}({part}=...)"
            )
