"""What we assume of torch's private API."""

import re
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.modules import module
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils import _pytree

from evidential_math import _torch_internals as internals

ROOT, X = Path(__file__).parent.parent, torch.ones(2)


def test_no_other_module_uses_it():
    private = re.compile(
        r"\b(torch(\.\w+)*|forward_ad)\._(?!_)|from torch\S* import _|\._modules\b"
    )
    users = [
        path.name
        for folder in ("evidential_math", "verification", "experiments")
        for path in (ROOT / folder).rglob("*.py")
        if private.search(path.read_text("utf-8"))
    ]
    assert users == ["_torch_internals.py"]


@pytest.mark.parametrize("kind", [torch.distributions.Bernoulli, torch.distributions.Categorical])
@pytest.mark.parametrize("given", ["probs", "logits"])
def test_a_label_s_law_remembers_what_it_was_given(kind, given):
    law = kind(**{given: X / 2})
    assert law.probs.shape == law.logits.shape  # both are now stored
    assert internals.is_given_by_probs(law) == (given == "probs")


def dual(function):
    with forward_ad.dual_level():
        function(forward_ad.make_dual(X, X))


def fake(function):
    with FakeTensorMode():
        function(torch.ones(2))


# Each calls a function of a tensor. Then: is it transformed, has it values, is it in torch.func?
SETTINGS = {
    "plain": (lambda f: f(X), (False, True, False)),
    "parameter": (lambda f: f(torch.nn.Parameter(X)), (False, True, False)),
    "negative view": (lambda f: f(torch._neg_view(X)), (True, True, False)),
    "zero": (lambda f: f(torch._efficientzerotensor(2)), (True, True, False)),
    "functionalize": (lambda f: torch.func.functionalize(f)(X), (True, True, True)),
    "meta": (lambda f: f(X.to("meta")), (False, False, False)),
    "grad": (lambda f: torch.func.grad(f)(X), (True, True, True)),
    "vmap": (lambda f: torch.vmap(f)(X), (True, False, True)),
    "vmap of grad": (lambda f: torch.vmap(torch.func.grad(f))(X), (True, False, True)),
    "forward mode": (dual, (True, True, False)),
    "fake": (fake, (True, False, False)),
    "make_fx": (lambda f: make_fx(f)(X), (True, True, False)),
    "jit.trace": (lambda f: torch.jit.trace(f, X, check_trace=False), (True, False, False)),
}


@pytest.mark.filterwarnings("ignore:`torch.jit.trace` is deprecated")
@pytest.mark.parametrize("name", SETTINGS)
def test_transforms_are_recognised(name):
    (call, expected), seen = SETTINGS[name], []

    def function(x):
        seen.extend([internals.is_transformed([x]), internals.has_values(x)])
        seen.append(internals.in_torch_func())
        assert internals.in_functionalize() == (name == "functionalize")
        reachable = name in ("plain", "parameter", "meta", "grad", "vmap", "vmap of grad")
        assert internals.is_only_batched_or_reversed([x]) == reachable
        stored = internals.stored_tensor(x)
        assert (stored is None) == (name in ("meta", "fake", "jit.trace"))
        assert stored is None or stored.untyped_storage().nbytes() == 8
        return x.sum()

    call(function)
    assert tuple(seen) == expected


def test_forward_mode_can_be_enabled():
    with forward_ad.dual_level(), forward_ad._set_fwd_grad_enabled(False):
        x = forward_ad.make_dual(X.clone(), X)
        with internals.forward_mode_enabled():
            x = forward_ad.make_dual(X.clone(), X)
            assert forward_ad.unpack_dual(3 * x).tangent.tolist() == [3, 3]
        assert forward_ad.unpack_dual(3 * x).tangent is None


@internals.constant_when_compiled
def untraceable():
    return len(Path(__file__).read_bytes()) > 0


def test_the_compiler_calls_a_constant_function_itself():
    compiled = torch.compile(lambda x: x + untraceable(), backend="eager", fullgraph=True)
    assert compiled(X).tolist() == [2, 2]


@pytest.mark.skipif(
    "libgomp" not in str(list(Path(torch.__file__).parent.glob("lib/*"))), reason="no GNU OpenMP"
)
def test_openmp_is_found():
    assert internals.openmp_entry()


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks_are_found(kind):
    model = torch.nn.Sequential(torch.nn.Linear(1, 1))
    assert not internals.has_hooks(model)
    getattr(model[0], f"register_{kind}_hook")(print)
    assert internals.has_hooks(model)


@pytest.mark.parametrize("kind", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_tensors_hooks_are_found(kind):
    x = torch.nn.Parameter(X)
    with getattr(x, kind)(print):
        assert internals.has_tensor_hooks(x)
    assert not internals.has_tensor_hooks(x)


GLOBAL_HOOKS = [
    *(getattr(module, name) for name in dir(module) if name.startswith("register_module_")),
    register_optimizer_step_pre_hook,
    register_optimizer_step_post_hook,
    lambda hook: torch.autograd.graph.saved_tensors_hooks(hook, hook),
]


@pytest.mark.parametrize("register", GLOBAL_HOOKS)
def test_global_hooks_are_found(register, monkeypatch):
    monkeypatch.setattr(module, "_global_is_full_backward_hook", None)  # torch never resets it
    with register(print):
        assert internals.has_global_hooks()
    assert not internals.has_global_hooks()


@pytest.mark.parametrize("mode", [torch.overrides.BaseTorchFunctionMode, FakeTensorMode])
def test_modes_are_found_but_for_a_default_device(mode):
    with torch.device("cpu"):
        assert not internals.has_modes()
        with mode():
            assert internals.has_modes()


def test_a_function_can_be_applied_directly():
    class Reversal(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: -gradient)

    x = torch.nn.Parameter(X)
    internals.direct_apply(Reversal)(x).sum().backward()
    assert x.grad.tolist() == [-1, -1]


def test_allocations_are_listed():
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        torch.empty(1000, dtype=torch.uint8)
    assert internals.allocations(profile) == [1000, -1000]


def test_a_dispatch_mode_sees_operations_unless_it_is_set_aside():
    seen = []

    class Mode(internals.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.extend(internals.tree_leaves(internals.tree_map_only(torch.Tensor, len, args)))
            return func(*args)

    with Mode():
        torch.cat([X, X])
        with internals.without_dispatch_modes():
            torch.cat([X])
    assert seen == [2, 2]


class Pair:
    def __init__(self, leaves, label):
        self._pytree_leaves, self.label = leaves, label


def test_a_registered_class_is_a_pytree_with_keys_that_can_be_saved_and_that_ddp_searches():
    for name in "Pair", "ignored, as the class is registered":
        internals.register_pytree(Pair, name, lambda x: (x._pytree_leaves, x.label), Pair, str, int)
    pair = Pair([X, 2 * X], 7)
    keyed, structure = _pytree.tree_flatten_with_path(pair)
    assert all(_pytree.key_get(pair, path) is leaf for path, leaf in keyed)
    saved = _pytree.treespec_dumps(structure)
    assert '"Pair"' in saved
    assert vars(_pytree.treespec_loads(saved).unflatten([1, 2])) == vars(Pair([1, 2], 7))

    ddp = torch.nn.parallel.distributed
    with mock.patch.object(ddp, "_find_tensors", ddp._find_tensors):
        # Once torch finds all three itself, `show_tensors_to_ddp` can go.
        assert len(list(ddp._find_tensors({"a": [X, pair]}))) == 1
        internals.show_tensors_to_ddp(Pair)
        assert len(list(ddp._find_tensors({"a": [X, pair]}))) == 3
