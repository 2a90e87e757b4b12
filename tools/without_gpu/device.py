"""A simulated accelerator, which records what calls would cost a real one.

Its tensors are CPU tensors whose storage is marked, and which report the device. A launch is a
torch operation that writes to the device, or a Triton kernel. Triton's kernels are recorded and
not run: their results are 1, so check values under ``use_backend("torch")``. It counts torch's
operations, not the launches inside one. Random numbers come from the CPU's generator.
"""

import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._dynamo import trace_rules
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evidential_math.kernels.triton.jit import Function

_CPU = torch.device("cpu")
_READS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_linalg_check_errors"}
_FREE = {"detach", "_unsafe_view", "lift_fresh", "_has_compatible_shallow_copy_type"}
_ACROSS = {"copy_", "_has_compatible_shallow_copy_type"}  # these take tensors on two devices
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # by indices on the host too
_FACTORIES = "arange as_tensor empty eye full linspace ones rand randint randn tensor zeros"


def _storage(x: Tensor) -> Any:
    while torch._C._functorch.is_functorch_wrapped_tensor(x):
        x = torch._C._functorch.get_unwrapped(x)
    return x.untyped_storage()


class _Generator(torch.Generator):
    def __new__(cls, device: Any = "cpu") -> "_Generator":
        return super().__new__(cls)


class Device(TorchDispatchMode):
    """While it is `running`, `put` makes its tensors.

    Attributes:
        launches: The name of each.
        waits: Each time that the host waited for the device, or copied to it.
        capturing: What `torch.cuda.is_current_stream_capturing` answers.
    """

    def __init__(self, kind: str = "cuda") -> None:
        super().__init__()
        self.device = torch.device(kind, 0)
        self.launches: list[str] = []
        self.waits: list[str] = []
        self.capturing = False

    def put(self, x: Tensor) -> Tensor:
        if self.device.type == "mps" and x.dtype == torch.float64:
            raise TypeError("MPS has no float64")
        _storage(x).simulated = True
        return x

    @staticmethod
    def holds(x: Tensor) -> bool:
        return hasattr(_storage(x), "simulated")

    def moved(self, x: Tensor, place: torch.device) -> Tensor:
        if (place.type != "cpu") == self.holds(x):
            return x
        self.waits.append(f"copy to {place.type}")
        with torch._C._DisableTorchDispatch():
            return x.clone() if place.type == "cpu" else self.put(x.clone())

    @contextmanager
    def running(self) -> Iterator["Device"]:
        def launch(function: Function, blocks: int, *arguments: Any) -> None:
            tensors = [x for x in arguments if isinstance(x, Tensor)]
            assert all(map(self.holds, tensors)), "Triton was given a pointer to the host"
            arguments[0].detach().fill_(1)
            self.launches[-1] = "triton"

        def parse_to(*arguments: Any, parse: Any = torch._C._nn._parse_to, **options: Any) -> Any:
            place, *rest = parse(*arguments, **options)
            return getattr(arguments[0], "device", place) if arguments else place, *rest

        replacements = {
            "torch._C._nn._parse_to": parse_to,
            "torch.Tensor.device": property(lambda x: self.device if self.holds(x) else _CPU),
            "torch.Tensor.is_cpu": property(lambda x: not self.holds(x)),
            "torch.Tensor.is_cuda": property(
                lambda x: self.holds(x) and self.device.type == "cuda"
            ),
            "torch.cuda.is_current_stream_capturing": lambda: self.capturing,
            "torch.cuda.get_device_capability": lambda device: (7, 5),
            "torch.cuda.get_device_name": lambda device: "simulated",
            "torch.Generator": _Generator,
            # The batched engine would step aside for these modes, and no graph can be captured.
            "evidential_math._torch_internals.has_modes": lambda: False,
            "evidential_math.reference.engines.replay.Replay.__call__": staticmethod(operator.call),
            f"torch.{self.device.type}.get_rng_state": lambda device: torch.get_rng_state(),
            f"torch.{self.device.type}.set_rng_state": lambda state, device: None,
            "evidential_math.kernels.triton.jit.Function.launch": launch,
        }
        # The compiler lists torch's functions once, and must not take the patches for them.
        trace_rules.get_torch_obj_rule_map()
        with ExitStack() as stack:
            for name, replacement in replacements.items():
                stack.enter_context(mock.patch(name, replacement))
            # torch's transforms set a function mode aside in a backward pass, but not a patch.
            for name in _FACTORIES.split():
                stack.enter_context(
                    mock.patch(f"torch.{name}", self._factory(getattr(torch, name)))
                )
            stack.enter_context(_Transfers(self))
            yield stack.enter_context(self)

    def _factory(self, make: Any) -> Any:
        def factory(*arguments: Any, device: Any = None, **options: Any) -> Tensor:
            x = make(*arguments, **options)
            if make.__name__ in ("as_tensor", "tensor"):
                return x if device is None else self.moved(x, torch.device(device))
            if device is None or torch.device(device).type == "cpu":
                return x
            self.launches += [make.__name__] * (make.__name__ != "empty")
            return self.put(x)

        return factory

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if name in _ACROSS and self.holds(args[0]) != self.holds(args[1]):
            self.waits += [name] * (name not in _FREE)
        elif any(map(self.holds, tensors)):
            if name in _INDEXING:
                tensors = [args[0], *args[2:3]]
            elif name == "_fused_adam_":  # torch has sent the rate to where the weights really are
                tensors = tree_leaves(args)
            # torch takes a CPU scalar along as a number, but only in elementwise arithmetic.
            scalars = torch.Tag.pointwise in func.tags or name in _INDEXING
            mixed = not all(self.holds(x) or (scalars and x.dim() == 0) for x in tensors)
            # torch's own derivatives make their zeros where the tensors really are.
            if mixed and torch._C._current_graph_task_id() < 0:
                raise RuntimeError(f"{name} was given tensors on two devices")
            for x in tree_leaves(result):
                if isinstance(x, Tensor):
                    self.put(x)
            if name in _READS:
                self.waits.append(name)
            elif not (func.is_view or "empty" in name or name in _FREE):
                self.launches.append(name)
        return result


class _Transfers(TorchFunctionMode):
    """The calls that move data, which a build without CUDA would refuse before dispatch."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        device, kwargs, name = self._device, kwargs or {}, getattr(func, "__name__", "")
        if name == "new_tensor" and device.holds(args[0]):
            device.waits.append("copy to the device")
        if name in ("numpy", "__array__") and device.holds(args[0]) and not kwargs.get("force"):
            raise TypeError(f"can't convert {device.device} device type tensor to numpy")
        if name in ("tolist", "cpu", "numpy") and device.holds(args[0]):
            device.waits.append(name)
            with torch._C._DisableTorchDispatch():
                return func(args[0].clone(), **kwargs)
        if name == "__deepcopy__" and device.holds(args[0]):  # it copies the storage, unmarked
            return args[0].detach().clone().requires_grad_(args[0].requires_grad)
        if name == "one_hot" and device.holds(args[0]):  # its zeros would be made on the host
            with torch._C._DisableTorchDispatch():
                return device.put(func(*args, **kwargs))
        if name != "to":
            return func(*args, **kwargs)
        copy, options = kwargs.get("copy", False), {k: x for k, x in kwargs.items() if k != "copy"}
        place, dtype, *_ = torch._C._nn._parse_to(*args[1:], **options)
        x = args[0]
        if place is not None and place.type == "cpu":  # before a cast that only the host may have
            x = device.moved(x, place)
        x = x.to(dtype or x.dtype, copy=copy)
        return x if place is None else device.moved(x, place)
