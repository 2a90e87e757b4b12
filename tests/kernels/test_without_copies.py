"""Kernels that read a Beta's pair, an NIW's matrices and half precision as they are held."""

import ctypes

import pytest
import torch
from evidential_math.experiments.benchmarks.clocks import peak_bytes
from llvmlite.ir import VectorType
from scipy.special import polygamma
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

import evidential_math as em
from evidential_math.families.normal_inverse_wishart import whitening
from evidential_math.kernels.llvm import halves
from evidential_math.kernels.llvm.builder import FLOAT, I16, POINTER, Builder
from evidential_math.kernels.llvm.jit import compile_function

HALVES = torch.float16, torch.bfloat16
NIW = em.NormalInverseWishart


def results(loss, *tensors):
    leaves = [x.detach().requires_grad_() for x in tensors]
    value = loss(*leaves)
    return value.detach(), *torch.autograd.grad(value, leaves)


def converted(function, x, dtype, half):
    source, target = (FLOAT, I16) if dtype == half else (I16, FLOAT)
    b, out = Builder("convert", POINTER, POINTER), torch.empty(len(x), dtype=dtype)
    with b.loop(0, len(x), 8) as i:
        vector = b.read(VectorType(source, 8), b.at(source, b.function.args[0], i))
        b.write(function(b, vector, half), b.at(target, b.function.args[1], i))
    b.ret_void()
    compile_function(b.function)(*(ctypes.c_void_p(t.data_ptr()) for t in (x, out)))
    return out


@pytest.mark.parametrize("half", HALVES)
def test_every_half_and_every_tie_converts_as_in_torch(half):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(half)
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    assert_close(converted(halves.widened, every, torch.float32, half), every.float(), **exact)
    ties = ((every.double() + every.roll(1).double()) / 2).float()
    ties[:3] = torch.tensor([65520.0, -65520.0, 3.4e38])  # where each overflows
    x = torch.cat([every.float(), ties, ties.nextafter(2 * ties), ties.nextafter(0 * ties)])
    assert_close(converted(halves.narrowed, x, half, half), x.to(half), **exact)


HEADS = {
    "nig": (em.nn.NormalInverseGammaHead(None), em.methods.Amini2020()),
    "beta": (em.nn.BetaHead(None), em.outer_loss),
    "dirichlet": (em.nn.DirichletHead(None, 11), em.methods.Sensoy2018(annealing_epochs=0)),
}


@pytest.mark.parametrize("factor", [1.0, 3e4])
@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("name", HEADS)
def test_a_gradient_in_half_precision_is_scaled_before_it_is_rounded(name, half, factor):
    """Without the factor, most of these gradients are subnormal in float16."""
    head, loss = HEADS[name]
    for rows in 5, 20_001:
        raw, y = torch.randn(rows, head.raw_features).to(half), torch.randint(2, (rows,))
        y = y.to(half) if name == "nig" else y
        found = results(lambda z, y=y: factor * loss(head(z), y), raw)
        expected = results(lambda z, y=y: factor * loss(head(z.float()), y), raw)
        assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
@pytest.mark.parametrize("name", HEADS)
def test_a_loss_allocates_nothing_but_its_gradient(name, dtype):
    head, loss = HEADS[name]
    raw, y = torch.randn(50_000, head.raw_features).to(dtype), torch.randint(2, (50_000,))
    peak = peak_bytes(lambda: results(lambda z: loss(head(z), y), raw), raw.device)
    assert raw.nbytes <= peak < 1.1 * raw.nbytes


def test_half_precision_that_was_first_read_without_a_gradient_still_has_one():
    raw = torch.randn(3, 2, dtype=torch.bfloat16, requires_grad=True)
    q = em.nn.GammaHead(None)(raw)
    with torch.inference_mode():
        assert q.mean.dtype == torch.float32
    assert torch.autograd.grad(q.mean.sum(), raw)[0].all()


@pytest.mark.parametrize("y", [[0, 1, -100], [0.2, 1.0, 0.0]])
def test_a_beta_is_the_dirichlet_of_its_pair(backend, y):
    y, (one, zero) = torch.tensor(y), torch.rand(2, 3, dtype=torch.float64) + 0.5
    classes = torch.stack([1 - y, y], -1) if y.is_floating_point() else y

    def dirichlet(one, zero):
        q = em.Dirichlet(torch.stack([zero, one], -1))
        return em.outer_loss(q, classes, entropy_weight=0.1)

    found = results(lambda *a: em.outer_loss(em.Beta(*a), y, entropy_weight=0.1), one, zero)
    assert_close(found, results(dirichlet, one, zero), rtol=1e-14, atol=0)


def digamma(x):
    """With SciPy's slope: torch's has only nine digits."""
    fixed = x.detach()
    return fixed.digamma() + (x - fixed) * torch.from_numpy(polygamma(1, fixed.cpu().numpy())).to(
        x.device
    )


def outer_nll(loc, kappa, df, scale, y):
    """From torch's Gaussian, at the precision's mean vΨ⁻¹."""
    size = y.shape[-1]
    digammas = sum(digamma((df - j) / 2) for j in range(size))
    gaussian = MultivariateNormal(loc, 0.5 * (scale + scale.mT) / df[:, None, None])
    return (0.5 * (size / kappa + size * (df / 2).log() - digammas) - gaussian.log_prob(y)).mean()


def draw_niw(size):
    loc, y = torch.randn(2, 11, size, dtype=torch.float64)
    kappa, tril = loc[:, 0].exp(), torch.randn(11, size, size, dtype=torch.float64).tril(-1) / 2
    return loc, kappa, size + y[:, 0].exp(), tril + torch.diag_embed(1 + loc.abs()), y


@pytest.mark.parametrize("size", [1, 3, 4, 9, whitening.MOST_DIMENSIONS + 1])
def test_each_form_of_the_scale_has_the_gaussian_s_gradient(backend, size):
    loc, kappa, df, tril, y = draw_niw(size)
    whole = loc, kappa, df, tril @ tril.mT, y
    found = results(lambda *x: em.outer_loss(NIW(*x[:4]), x[4]), *whole)
    assert_close(found, results(outer_nll, *whole), rtol=1e-11, atol=1e-13)

    factored = loc, kappa, df, tril, y
    found = results(lambda *x: em.outer_loss(NIW(*x[:3], None, x[3]), x[4]), *factored)
    expected = results(lambda *x: outer_nll(*x[:3], x[3].tril() @ x[3].tril().mT, x[4]), *factored)
    assert_close(found, expected, rtol=1e-11, atol=1e-13)

    head = em.nn.NormalInverseWishartHead(None, size)
    raw = torch.randn(11, head.raw_features, dtype=torch.float64) / 3
    found = results(lambda z: em.outer_loss(head(z), y), raw)
    expected = results(lambda z: outer_nll((q := head(z)).loc, q.kappa, q.df, q.scale, y), raw)
    assert_close(found, expected, rtol=1e-11, atol=1e-13)


def test_a_masked_member_that_is_not_positive_definite_has_no_gradient(backend):
    loc, kappa, df, tril, y = draw_niw(2)
    scale, kept = tril @ tril.mT, torch.arange(11) > 0
    scale[0] *= -1

    def loss(scale, mask=kept):
        return em.inner_loss(NIW(loc, kappa, df, scale, validate_args=False), y, mask=mask)

    value, gradient = results(loss, scale)
    assert (loss(scale, None).isnan(), value.isfinite()) == (True, True)
    assert not gradient[0].any()


def test_members_whose_scales_were_given_differently_can_be_joined():
    *others, tril, _ = draw_niw(2)
    joined = em.cat([NIW(*others, tril @ tril.mT), NIW(*others, scale_tril=tril)])
    assert_close(joined.scale_tril, torch.cat([tril, tril]))
