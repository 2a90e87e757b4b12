"""Every use of torch's private API. Each has a test, which tells when a release changes it."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage
from torch.autograd import forward_ad
from torch.distributions.transforms import Transform, _InverseTransform
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils import _python_dispatch, _pytree
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes as without_dispatch_modes
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["TorchDispatchMode", "tree_leaves", "tree_map_only", "without_dispatch_modes"]

F = TypeVar("F", bound=Callable[..., Any])
_PLAIN = Tensor, torch.nn.Parameter


class TorchDispatchMode(_python_dispatch.TorchDispatchMode):
    """A mode for eager code. torch's own would import its compiler, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def empty_caches(transform: Transform) -> dict[str, Any]:
    """The attributes in which a transform remembers its inverse and its last call, as when new."""
    empty = {"_cached_x_y": (None, None)} if "_cached_x_y" in vars(transform) else {}
    return empty if isinstance(transform, _InverseTransform) else {**empty, "_inv": None}


def in_torch_func() -> bool:
    """Whether a transform of `torch.func`, such as `vmap` or `grad`, is running."""
    return _are_functorch_transforms_active()


def in_functionalize() -> bool:
    """Whether `torch.func.functionalize` is running, which takes no custom autograd function."""
    transforms = torch._C._functorch.get_interpreter_stack() or ()
    return any(x.key() == torch._C._functorch.TransformType.Functionalize for x in transforms)


def are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether their values are simply what their memory holds, if that has not been freed."""
    for x in tensors:
        if type(x) not in _PLAIN or not _has_storage(x) or x.is_neg() or x._is_zerotensor():
            return False
    return True


def is_transformed(tensors: Sequence[Tensor], ignoring_torch_func: bool = False) -> bool:
    """Whether torch needs to see the operations, which a kernel that reads memory would hide."""
    return (
        not are_plain(tensors)
        or (_are_functorch_transforms_active() and not ignoring_torch_func)
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
        or (torch._C._len_torch_dispatch_stack() > 0 and _records_a_graph())
    )


def is_only_batched_or_reversed(tensors: Sequence[Tensor]) -> bool:
    """Whether inside any `vmap` and reverse mode of `torch.func` lie plain tensors, none empty."""
    inside = [_unwrapped(x) for x in tensors]
    if in_functionalize() or is_transformed(inside, ignoring_torch_func=True):
        return False
    return all(x.numel() > 0 for x in inside)


def _unwrapped(x: Tensor) -> Tensor:
    while torch._C._functorch.is_functorch_wrapped_tensor(x):
        x = torch._C._functorch.get_unwrapped(x)
    return x


def _records_a_graph() -> bool:
    keys = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE))


def has_values(x: Tensor) -> bool:
    """False if x stands for other values: while it is traced, under `vmap`, or if it is fake."""
    if torch._C._is_tracing() or x.is_meta:
        return False
    while torch._C._functorch.is_functorch_wrapped_tensor(x):
        if torch._C._functorch.is_batchedtensor(x):
            return False
        x = torch._C._functorch.get_unwrapped(x)
    return not isinstance(x, torch._subclasses.FakeTensor)


def stored_tensor(x: Tensor) -> Tensor | None:
    """The tensor inside `torch.func`'s wrappers, if torch reads its values from its storage."""
    x = _unwrapped(x)
    dispatches = type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__
    if dispatches or not (x.is_cpu or x.is_cuda) or torch._C._is_tracing():
        return None
    return x if _has_storage(x) else None


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """``function.apply`` without its microseconds of Python, for calls outside `torch.func`."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def forward_mode_enabled() -> Any:
    """A context in which forward-mode derivatives work, even inside a custom function's `jvp`."""
    return forward_ad._set_fwd_grad_enabled(True)


def constant_when_compiled(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the second that its import takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def register_pytree(
    cls: type,
    name: str,
    flatten: Callable[[Any], tuple[list[Any], Any]],
    unflatten: Callable[[list[Any], Any], Any],
    dumps: Callable[[Any], str],
    loads: Callable[[str], Any],
) -> None:
    """Make a class a node of pytrees, unless it is one already.

    ``flatten`` gives the leaves and a context. The class must also have the leaves as its attribute
    ``_pytree_leaves``, since `torch.export` writes code that reads each input by its key. A saved
    program holds ``name`` for the class, and ``dumps`` of the context.
    """

    def without_keys(node: Any) -> tuple[list[Any], Any]:
        leaves, context = flatten(node)
        return [leaves], context

    def with_keys(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
        leaves, context = flatten(node)
        return [(_pytree.GetAttrKey("_pytree_leaves"), leaves)], context

    if cls not in _pytree.SUPPORTED_NODES:
        _pytree.register_pytree_node(
            cls,
            without_keys,
            lambda children, context: unflatten(next(iter(children)), context),
            serialized_type_name=name,
            to_dumpable_context=dumps,
            from_dumpable_context=loads,
            flatten_with_keys_fn=with_keys,
        )


def show_tensors_to_ddp(cls: type) -> None:
    """Let `DistributedDataParallel` find the tensors of a pytree class in a model's output.

    With ``find_unused_parameters`` it searches lists, dicts and dataclasses but no other pytree,
    and has no hook for more. Posing as a dataclass would break the code that rebuilds one from its
    fields with `dataclasses.replace`, as FSDP does, so this wraps the search.
    """
    ddp = torch.nn.parallel.distributed
    search = ddp._find_tensors

    def find_tensors(output: Any) -> Any:
        if isinstance(output, cls):
            return [x for x in tree_leaves(output) if isinstance(x, Tensor)]
        return search(output)

    ddp._find_tensors = find_tensors


def openmp_entry() -> Any:
    """``GOMP_parallel`` of the OpenMP runtime that torch itself uses, or None."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def is_given_by_probs(law: Any) -> bool:
    """Whether a Bernoulli or a Categorical was built from probabilities, and not from logits."""
    return law._param is law.probs


def has_hooks(model: torch.nn.Module) -> bool:
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    return any(getattr(module, kind) for module in model.modules() for kind in kinds)


def has_tensor_hooks(x: Tensor) -> bool:
    return bool(x._backward_hooks or x._post_accumulate_grad_hooks)


def has_global_hooks() -> bool:
    """Whether a hook is registered for all modules, all optimisers or all saved tensors."""
    hooks = [
        registry
        for name, registry in vars(torch.nn.modules.module).items()
        if name.startswith("_global_") and name.endswith("_hooks")
    ]
    hooks += _global_optimizer_pre_hooks, _global_optimizer_post_hooks
    return any(hooks) or torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def has_modes() -> bool:
    """Whether a function mode or a dispatch mode is active, other than a default device."""
    modes = torch.overrides._get_current_function_mode_stack()
    return torch._C._len_torch_dispatch_stack() > 0 or any(
        type(mode) is not DeviceContext for mode in modes
    )


def allocations(profile: Any) -> list[int]:
    """The bytes of each allocation, and negative ones of each release, that a profile saw."""
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
