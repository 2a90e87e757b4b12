"""Kernels under `torch.vmap` and `torch.func` give what plain torch operations give."""

from unittest import mock

import pytest
import torch
from torch.autograd.functional import jacobian
from torch.func import grad, grad_and_value, hessian, jacrev, jvp, vjp, vmap
from torch.testing import assert_close

import evidential_math as em
from evidential_math.kernels import columns, plain

NUMBERS, CLASSES = em.nn.NormalInverseGammaHead(None), em.nn.DirichletHead(None, 4)
LOSSES = {
    "Amini2020": lambda z, y: em.methods.Amini2020()(NUMBERS(z), y),
    "Sensoy2018": lambda z, y: em.methods.Sensoy2018()(CLASSES(z), y, epoch=3),
}


def by_autograd(f, z, order=1):
    total = f(z := z.clone().requires_grad_())
    for remaining in reversed(range(order)):
        (gradient,) = torch.autograd.grad(total.sin().sum(), z, create_graph=remaining > 0)
        total = gradient
    return total


# Of a loss, its outputs z [3, 5, 4] and its targets y [3, 5].
FIRST_ORDER = {
    "vmap": lambda f, z, y: vmap(f)(z, y),
    "an ensemble": lambda f, z, y: by_autograd(lambda z: vmap(f)(z, y), z),
    "shared targets": lambda f, z, y: vmap(grad(f), (0, None))(z, y[0]),
    "shared outputs": lambda f, z, y: vmap(grad(f), (None, 0))(z[0], y),
    "other axes": lambda f, z, y: vmap(grad_and_value(f), (2, 1))(z.permute(1, 2, 0), y.T),
    "each sample": lambda f, z, y: vmap(vmap(grad(f)))(z, y),
    "grad of vmap": lambda f, z, y: grad(lambda z: vmap(f)(z, y).sin().sum())(z),
    "jacrev": lambda f, z, y: jacrev(vmap(f))(z, y),
    "a value afterwards": lambda f, z, y: by_autograd(lambda z: grad_and_value(f)(z, y)[1], z),
}
OTHERS = {
    "twice by autograd": lambda f, z, y: by_autograd(lambda z: vmap(f)(z, y), z, order=2),
    "autograd of grad": lambda f, z, y: by_autograd(lambda z: vmap(grad(f))(z, y), z, order=2),
    "jacrev thrice": lambda f, z, y: jacrev(jacrev(jacrev(f)))(z[0, 0], y[0, 0]),
    "vmap of jacrev twice": lambda f, z, y: vmap(jacrev(grad(f)))(z, y),
    "jacrev of vmap of grad": lambda f, z, y: jacrev(vmap(grad(f)))(z, y),
    "hessian": lambda f, z, y: vmap(hessian(f))(z, y),
    "jvp of vmap": lambda f, z, y: jvp(lambda z: vmap(f)(z, y), (z,), (z.cos(),)),
    "jvp of a pullback": lambda f, z, y: jvp(
        vjp(lambda z: vmap(f)(z, y), z)[1], *[(z[:, 0, 0] + 1,)] * 2
    ),
    "batched autograd": lambda f, z, y: jacobian(lambda z: grad(f)(z, y), z, vectorize=True),
    "no rows": lambda f, z, y: vmap(grad(f))(z[:, :0], y[:, :0]),
}


def draw(name):
    z, y = torch.randn(3, 5, 4, dtype=torch.float64), torch.randint(4, (3, 5))
    return z, y.where(y != 3, -100) if name == "Sensoy2018" else y.double()


@pytest.mark.parametrize("worthwhile", [1, columns.WORTHWHILE])
@pytest.mark.parametrize("transform", FIRST_ORDER | OTHERS)
@pytest.mark.parametrize("name", LOSSES)
def test_each_transform(name, transform, worthwhile, monkeypatch):
    monkeypatch.setattr(columns, "WORTHWHILE", worthwhile)
    compute, inputs = (FIRST_ORDER | OTHERS)[transform], draw(name)
    with mock.patch.object(plain, "_run", wraps=plain._run) as run:
        found = compute(LOSSES[name], *inputs)
    assert not run.called or transform in OTHERS
    with em.kernels.use_backend("torch"):
        assert_close(found, compute(LOSSES[name], *inputs), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("dims", [(0, 0, 0), (None, 0, None), (None, None, 0), (0, None, None)])
def test_each_member_may_have_its_own_weights(dims):
    """Against a loop over the members, with mixed second derivatives too."""
    z, y = draw("Amini2020")
    inputs = z, torch.rand_like(y), torch.rand_like(y[:, 0])

    def loss(z, weight, strength):
        return em.outer_loss(NUMBERS(z), y[0], sample_weight=weight, entropy_weight=strength)

    def derivatives(*x):
        return *grad(loss, (0, 1, 2))(*x), grad(grad(loss, 2))(*x), jacrev(grad(loss), 2)(*x)

    shared = [x[0] if dim is None else x for x, dim in zip(inputs, dims, strict=True)]
    found = vmap(derivatives, dims)(*shared)
    with em.kernels.use_backend("torch"):
        for i in range(3):
            own = [x[0 if dim is None else i] for x, dim in zip(inputs, dims, strict=True)]
            assert_close([x[i] for x in found], [*derivatives(*own)], rtol=1e-11, atol=1e-13)
