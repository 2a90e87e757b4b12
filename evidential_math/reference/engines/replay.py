"""Replays a training step as a CUDA graph, as in the notes on CUDA semantics of torch's manual."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP = 3


class Replay:
    """Calls one ``step(batch)``, which updates its state in place and never waits for the device.

    There is a graph for each shape of batch. The steps that warm it up are real ones, and capture
    runs nothing, so every call is exactly one step.
    """

    def __init__(self) -> None:
        self._calls: Counter[torch.Size] = Counter()
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, step: Callable[[Tensor], None], batch: Tensor) -> None:
        self._calls[batch.shape] += 1
        with torch.cuda.device(batch.device):
            if self._calls[batch.shape] <= _WARM_UP:
                _on_side_stream(step, batch)
                return
            if batch.shape not in self._graphs:
                graph, static = torch.cuda.CUDAGraph(), batch.clone()
                with torch.cuda.graph(
                    graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
                ):
                    step(static)
                self._graphs[batch.shape] = graph, static
            graph, static = self._graphs[batch.shape]
            static.copy_(batch)
            graph.replay()


def _on_side_stream(step: Callable[[Tensor], None], batch: Tensor) -> None:
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        step(batch)
    main.wait_stream(side)
