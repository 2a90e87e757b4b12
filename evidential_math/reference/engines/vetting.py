"""Finds what changes training, but would be lost on an engine that does not call each model.

The fused engine runs none of a model's Python. The batched engine runs the first member's for all,
and takes the gradients of copies of the weights. Only the loop does exactly what torch does.
"""

import hashlib
import io
import pickle
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ... import _torch_internals
from ..members import Member
from ..plan import Plan
from .base import Unsupported
from .objective import called


def intervention(device: torch.device) -> str | None:
    """What the caller has switched on that acts on every model's training, if anything."""
    if torch.is_autocast_enabled(device.type):
        return "autocast"
    if _torch_internals.has_global_hooks():
        return "a global hook"
    return "a mode that intercepts torch's operations" if _torch_internals.has_modes() else None


def require_plain(member: Member, plan: Plan) -> None:
    """Require that the gradients follow from the classes' `forward` and the tensors' values."""
    model = member.model
    modules = [x for x in (model, called(plan.loss)) if isinstance(x, torch.nn.Module)]
    owned = [*model.parameters(), *model.buffers()]
    if cause := intervention(member.device):
        raise _needs_loop(cause)
    if any(map(_torch_internals.has_hooks, modules)):
        raise _needs_loop("a module's hook")
    if any(_has_replaced_method(part) for module in modules for part in module.modules()):
        raise _needs_loop("a method that was replaced on a module")
    if not _torch_internals.are_plain([*owned, member.x, member.y]):
        raise _needs_loop("a tensor that is a subclass, sparse or without values of its own")
    if any(_has_gradient_hooks(x) for x in owned if x.requires_grad):
        raise _needs_loop("a hook on a weight")
    addresses = [x.untyped_storage().data_ptr() for x in owned if x.numel() > 0]
    if len(set(addresses)) < len(addresses):
        raise _needs_loop("memory that two of a model's tensors share")


def require_alike(members: Sequence[Member]) -> None:
    def outline(member: Member) -> object:
        tensors = *member.model.parameters(), *member.model.buffers(), member.x, member.y
        return repr(member.model), [(x.shape, x.dtype, x.requires_grad) for x in tensors]

    first = outline(members[0]), attributes(members[0].model)
    for member in members[1:]:
        if outline(member) != first[0]:
            raise Unsupported("the members differ in their layers or in the size of their data")
        if attributes(member.model) != first[1]:
            raise Unsupported("the members differ in more than their parameters and buffers")


def attributes(model: torch.nn.Module) -> bytes:
    """A checksum of all that a model holds beside the values of its parameters and buffers."""
    parts = *model.named_modules(), *model.named_parameters(), *model.named_buffers()
    names, file = {id(part): name for name, part in parts}, io.BytesIO()

    class Describer(pickle.Pickler):  # it only walks the attributes: nothing is ever loaded
        def persistent_id(self, x: Any) -> Any:
            if id(x) in names:
                return [names[id(x)]]
            if isinstance(x, Tensor):
                return [x.numpy(force=True)]
            if isinstance(x, FunctionType):
                cells = [cell.cell_contents for cell in x.__closure__ or ()]
                return id(x.__code__), x.__defaults__, x.__kwdefaults__, cells
            return x.__qualname__ if isinstance(x, type) else None

    try:
        Describer(file).dump([vars(module) for module in model.modules()])
    except Exception as error:  # an attribute's own `__reduce__` may raise anything
        raise _needs_loop(f"an attribute that cannot be compared ({error})") from error
    return hashlib.sha256(file.getvalue()).digest()


class RefusingHooks(TorchFunctionMode):
    """Notices a `forward` that hooks its own activations, which it could not do under vmap."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.register_hook:
            raise _needs_loop("a hook on an activation")
        return func(*args, **kwargs or {})


def _needs_loop(cause: str) -> Unsupported:
    return Unsupported(f"only the engine 'loop' can train with {cause}")


def _has_replaced_method(module: torch.nn.Module) -> bool:
    return any(callable(getattr(type(module), name, None)) for name in vars(module))


def _has_gradient_hooks(weight: Tensor) -> bool:
    """A hook may also sit on the node that fills ``.grad``, where torch does not list it.

    That node is made anew for each graph unless someone keeps it, as its hook's owner must.
    """

    def notes() -> Any:
        # One expression with no Python call, not even `get_gradient_edge` or `cast`: a profiler
        # keeps finished frames, and with them any node that was in a variable.
        return weight.view_as(weight).grad_fn.next_functions[0][0].metadata  # type: ignore[union-attr]

    notes()[__name__] = True
    kept = notes().pop(__name__, False)
    return kept or _torch_internals.has_tensor_hooks(weight)
