"""A belief about standardised targets, in the targets' own units."""

import pytest
import torch
from torch.testing import assert_close

import evidential_math as em

SCALE, SHIFT = torch.tensor([1e-5, -3.0, 1e5]), torch.tensor([0.0, 5.0, 0.0])


@pytest.mark.parametrize("activation", ["softplus", "exp"])
@pytest.mark.parametrize("saturation", [0, -110, 110])
@pytest.mark.parametrize("kind", [em.nn.NormalInverseGammaHead, em.nn.NormalInverseWishartHead])
def test_the_density_changes_by_the_jacobian(kind, activation, saturation):
    head = kind(None, 3, activation=activation)
    raw = torch.randn(16, head.raw_features)
    # The scale, β or the factor's diagonal, is what leaves the range of float32.
    raw[:, 9:12] += saturation if kind is em.nn.NormalInverseGammaHead else 0
    raw[:, 3:6] += saturation if kind is em.nn.NormalInverseWishartHead else 0
    raw.requires_grad_()
    y = torch.randn(16, 3)
    q = head(raw).rescale(SCALE, SHIFT)
    found = q.predictive().log_prob(SCALE * y + SHIFT).reshape(16, -1).sum(-1)
    exact = head(raw.double()).predictive().log_prob(y.double()).reshape(16, -1).sum(-1)
    exact = (exact - SCALE.double().abs().log().sum()).float()
    assert found.isfinite().all()
    assert_close(found, exact, rtol=1e-5, atol=1e-4)
    gradients = [torch.autograd.grad(x.sum(), raw) for x in (found, exact)]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_the_parameters_follow_the_formulas():
    q = em.NormalInverseGamma([1.0, 2.0], 3.0, 4.0, 5.0).rescale([[2.0], [-3.0]], 10)
    assert (q.gamma.tolist(), q.beta.tolist()) == ([[12, 14], [7, 4]], [[20, 20], [45, 45]])
    assert (q.nu.unique().tolist(), q.alpha.unique().tolist()) == ([3], [4])

    psi, s = torch.tensor([[2.0, 0.5], [0.5, 1.0]]), torch.tensor([2.0, -3.0])
    q = em.NormalInverseWishart([1.0, 2.0], 3.0, 4.0, psi).rescale(s.double().numpy(), 10)
    expected = em.NormalInverseWishart([12.0, 4.0], 3.0, 4.0, s.diag() @ psi @ s.diag())
    for name in "loc", "kappa", "df", "scale", "scale_tril":
        assert_close(getattr(q, name), getattr(expected, name))


@pytest.mark.parametrize(
    ("scale", "shift", "message"),
    [
        (0.0, 0.0, "scale must be finite and not 0"),
        (1.0, float("nan"), "shift must be finite"),
        ([1.0, 2.0, 3.0], 0.0, r"scale \[3\], shift \[\], the targets \[2\]"),
    ],
)
def test_bad_units_are_refused(scale, shift, message):
    nig = em.NormalInverseGamma([1.0, 2.0], 3.0, 4.0, 5.0)
    for q in nig, em.NormalInverseWishart([1.0, 2.0], 3.0, 4.0, torch.eye(2)):
        with pytest.raises(ValueError, match=message):
            q.rescale(scale, shift)


def test_units_cannot_add_targets():
    with pytest.raises(ValueError, match=r"must fit targets \[1\]"):
        em.NormalInverseWishart([1.0], 3.0, 4.0, [[1.0]]).rescale([1.0, 2.0])
