"""Whatever torch calls a tensor gives the result or a clear error, and never a crash."""

import warnings

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import evidential_math as em
from evidential_math.kernels.columns import WORTHWHILE


class Subclass(torch.Tensor):
    pass


def shrunk(x, share=0.0):
    x.untyped_storage().resize_(int(share * x.untyped_storage().nbytes()))
    return x


def quietly(function):
    """torch warns that some kinds of tensor are prototypes, or deprecated."""

    def call(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(x)

    return call


def zero(x):
    """As autograd returns it for the gradient of `sgn`."""
    return torch._efficientzerotensor(x.shape, dtype=x.dtype, device=x.device)


USABLE = {
    "zero": zero,
    "negative view": lambda x: torch.complex(x, -x).conj().imag,
    "subclass": lambda x: x.as_subclass(Subclass),
    "expanded": lambda x: x[:1].expand(x.shape),
    "end of a storage": lambda x: torch.stack([x, x], -1)[..., 1],
}
REFUSED = {
    "freed": (lambda x: shrunk(x.clone()), "freed or resized"),
    "one value short": (lambda x: shrunk(x.clone(), 1 - 0.5 / len(x)), "freed or resized"),
    "short column": (lambda x: shrunk(torch.stack([x, x], -1)[..., 0], 0.6), "freed or resized"),
    "short of its offset": (lambda x: shrunk(torch.stack([x, x])[1], 0.6), "freed or resized"),
    "freed half": (lambda x: shrunk(x.half()), "freed or resized"),
    "freed subclass": (lambda x: shrunk(x.clone().as_subclass(Subclass)), "freed or resized"),
    "sparse": (torch.Tensor.to_sparse, "to_dense"),
    "nested": (quietly(lambda x: torch.nested.nested_tensor([x])), "nested"),
    "jagged": (lambda x: torch.nested.nested_tensor([x], layout=torch.jagged), "nested"),
    "quantised": (quietly(lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)), "dequant"),
}


def copied(x):
    return torch.tensor(x.to_dense().clone().tolist())


def ordinary():
    return torch.linspace(1, 2, 8)


def nig(gamma, checked):
    return em.NormalInverseGamma(gamma, *[ordinary()] * 3, validate_args=checked)


# Each is a loss of one tensor of shape [8], with or without checks of the values.
ROLES = {
    "parameter": lambda x, checked: em.inner_loss(nig(x, checked), ordinary()),
    "target": lambda x, checked: em.inner_loss(nig(ordinary(), checked), x),
    "masked target": lambda x, checked: em.inner_loss(
        nig(ordinary(), checked), x, mask=ordinary() > 1
    ),
    "weight": lambda x, checked: em.outer_loss(
        nig(ordinary(), checked), -ordinary(), sample_weight=x, reduction="sum"
    ),
    "class weight": lambda x, checked: em.outer_loss(
        em.Dirichlet(ordinary(), validate_args=checked), torch.arange(8), class_weight=x
    ),
    "raw output": lambda x, _: em.outer_loss(em.nn.DirichletHead(None, 8)(x), 1),
    "method's target": lambda x, checked: em.methods.Amini2020()(nig(ordinary(), checked), x),
    "first-order target": lambda x, _: em.nn.NormalHead(None)(ordinary()[:2]).log_prob(x),
}


@pytest.mark.parametrize("kind", USABLE)
@pytest.mark.parametrize("role", ROLES)
def test_a_tensor_with_values_gives_the_result(backend, kind, role):
    x = USABLE[kind](ordinary())
    for checked in False, True:
        found = ROLES[role](x, checked).as_subclass(torch.Tensor)
        assert_close(found, ROLES[role](copied(x), checked))


@pytest.mark.parametrize("kind", REFUSED)
@pytest.mark.parametrize("role", ROLES)
def test_any_other_is_refused(kind, role):
    make, message = REFUSED[kind]
    for checked in False, True:
        with pytest.raises((TypeError, ValueError), match=message):
            ROLES[role](make(ordinary()), checked)


def test_the_gradient_of_sgn_serves_as_a_target(backend):
    x = ordinary().requires_grad_()
    (y,) = torch.autograd.grad(x.sgn().sum(), x)
    assert_close(ROLES["target"](y, True), ROLES["target"](torch.zeros(8), True))


def test_every_familys_targets_without_memory(problem, loss):
    parameters, y = problem.draw(8)
    q = problem.family(*parameters, validate_args=False)
    values = [loss(q, x, entropy_weight=0.1) for x in (zero(y), torch.zeros_like(y))]
    assert_close(*[(value, torch.autograd.grad(value, parameters)) for value in values])
    with pytest.raises(ValueError, match=rf"y needs {y.nbytes} bytes .* has 0"):
        loss(q, shrunk(y))


@pytest.mark.parametrize("kind", [*USABLE, "sparse"])
@pytest.mark.parametrize("rows", [8, WORTHWHILE])
def test_any_upstream_gradient_with_values_serves(backend, kind, rows):
    raw = torch.randn(rows, 2, requires_grad=True)
    upstream = USABLE.get(kind, torch.Tensor.to_sparse)(torch.rand(rows))

    def gradient(upstream):
        losses = em.inner_loss(em.nn.GammaHead(None)(raw), torch.ones(rows), reduction="none")
        return torch.autograd.grad(losses, raw, upstream)[0].as_subclass(torch.Tensor)

    assert_close(gradient(upstream), gradient(copied(upstream)))


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_an_upstream_gradient_without_memory(backend, reduction):
    x = ordinary().requires_grad_()
    value = em.inner_loss(nig(x, False), 2 * ordinary(), reduction=reduction)
    (gradient,) = torch.autograd.grad(value, x, zero(value), retain_graph=True)
    assert not gradient.any()
    # On the back end "torch" a sum comes last, and torch's own backward pass of it objects first.
    with pytest.raises((RuntimeError, ValueError), match=r"freed|out of bounds for storage"):
        value.backward(shrunk(torch.ones_like(value)))


def test_a_parameter_that_is_freed_after_q_was_made(backend):
    x = ordinary()
    q = nig(x, True)
    q.entropy()  # the second call of a kind takes a shorter way
    shrunk(x)
    with pytest.raises(ValueError, match="freed"):
        q.entropy()
    with pytest.raises(ValueError, match="freed"):
        torch.vmap(lambda y: em.inner_loss(q, y))(torch.ones(2, 8))


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_parameter_that_is_freed_before_the_backward_pass(backend, create_graph):
    x = ordinary().requires_grad_()
    value = em.inner_loss(nig(x, False), 2 * ordinary())
    (expected,) = torch.autograd.grad(em.inner_loss(nig(x, False), 2 * ordinary()), x)
    shrunk(x)
    if backend != "torch" and not create_graph:  # the kernel has computed it already
        assert_close(torch.autograd.grad(value, x, retain_graph=True)[0], expected)
    with pytest.raises(ValueError, match="freed"):
        torch.autograd.grad(value, x, create_graph=create_graph)


def test_a_second_backward_pass_notices_other_data_in_a_parameter(backend):
    x = ordinary().requires_grad_()
    value = em.inner_loss(nig(x, False), 2 * ordinary())
    value.backward(retain_graph=True)
    x.data = x.data[:2].clone()
    with pytest.raises(RuntimeError, match="size"):
        value.backward()


def test_a_second_backward_pass_reads_saved_tensors_in_their_new_layout(backend):
    raw = torch.randn(WORTHWHILE, 4, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().contiguous(), lambda x: x):
        q = em.nn.NormalInverseGammaHead(None)(raw)
        value = em.inner_loss(q, torch.randn(WORTHWHILE), reduction="sum")
    assert_close(*[torch.autograd.grad(value, raw, retain_graph=True) for _ in range(2)])


ARRAYS = {
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "other byte order": lambda x: x.astype(x.dtype.newbyteorder()),
    "field of a record": lambda x: np.rec.fromarrays([x, np.zeros(8, np.int8)])["f0"],
}
TAKERS = {name: role for name, role in ROLES.items() if name != "raw output"} | {
    "cdf": lambda x, _: em.Gamma(2.0, 1.0).predictive().cdf(x),
    "posterior": lambda x, _: nig(0.0, True).posterior(x).beta,
    "fit": lambda x, _: em.Gamma.fit(x).rate,
    "optimum": lambda x, _: em.implied_optimum(em.NormalInverseGamma, x, entropy_weight=0.1).beta,
    "distance": lambda x, _: em.reference.wasserstein1(x, em.Gamma(2.0, 1.0)),
    "bootstrap": lambda x, _: em.reference.bootstrap(x, x)(np.random.default_rng(0)),
}


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("role", TAKERS)
def test_any_numpy_array_serves(kind, role):
    x = torch.arange(1.0, 9)
    assert_close(TAKERS[role](ARRAYS[kind](x.numpy()), True), TAKERS[role](x, True))
