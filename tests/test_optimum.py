import pytest
import torch
from torch.testing import assert_close

import evidential_math as em


def test_the_gradient_vanishes_at_the_optimum_of_each_batch_element(problem):
    y = problem.draw(40, 2)[1]
    q = em.implied_optimum(problem.family, y, entropy_weight=torch.tensor(0.05).double())
    assert q.batch_shape == (2,)
    leaves = [getattr(q, name).requires_grad_() for name in q.arg_constraints]
    value = em.outer_loss(problem.family(*leaves).expand((40, 2)), y, entropy_weight=0.05)
    for gradient in torch.autograd.grad(value, leaves):
        assert_close(gradient, torch.zeros_like(gradient), rtol=0, atol=1e-8)


def test_a_class_that_was_never_seen():
    q = em.implied_optimum(em.Dirichlet, [0, 0, 0, 1], entropy_weight=0.25, classes=3)
    assert q.concentration.tolist() == [4, 2, 1]


def test_python_numbers_follow_a_float64_weight():
    q = em.implied_optimum(
        em.NormalInverseGamma, [0.1, 0.3], entropy_weight=torch.tensor(0.1).double()
    )
    assert q.gamma.item() == 0.2


@pytest.mark.parametrize(
    ("family", "y", "options", "message"),
    [
        (em.Beta, [0, 1], {"entropy_weight": 0}, "entropy_weight must be positive.* got 0"),
        (em.Beta, [0, 1], {"entropy_weight": [0.1, 0.2]}, "entropy_weight must be a scalar"),
        (em.Beta, [0, 2], {}, "observations must be .* got 2"),
        (em.Beta, [], {}, "n > 0"),
        (em.Beta, [0, 1], {"classes": 2}, "classes applies only"),
        (em.Dirichlet, [0, 3], {"classes": 3}, "from 0 to 2, got 3"),
        (em.Dirichlet, [0, -1], {}, "got -1"),
        (em.Dirichlet, [0.0, 1.0], {}, "must be integers or"),
        (em.Gamma, [0.5], {}, "must be a count.* got 0.5"),
        (em.NormalInverseGamma, [1, 2], {"entropy_weight": 0.4}, "below 1/3.* got 0.4"),
        (em.NormalInverseGamma, [0.1] * 7, {}, "variance must be positive"),
    ],
)
def test_what_has_no_minimiser_is_refused(family, y, options, message):
    with pytest.raises(ValueError, match=message):
        em.implied_optimum(family, y, **{"entropy_weight": 0.1} | options)


def test_an_unknown_family_is_refused():
    with pytest.raises(TypeError, match="a class such as Dirichlet"):
        em.implied_optimum("beta", [1], entropy_weight=0.1)


def test_the_gradient_vanishes_at_the_multivariate_optimum():
    y = torch.randn(20, 3, dtype=torch.float64) @ torch.rand(3, 3, dtype=torch.float64)
    q = em.implied_optimum(em.NormalInverseWishart, y, entropy_weight=0.05)
    leaves = [x.requires_grad_() for x in (q.loc, q.kappa, q.df, q.scale)]
    value = em.outer_loss(em.NormalInverseWishart(*leaves), y, entropy_weight=0.05)
    for gradient in torch.autograd.grad(value, leaves):
        assert_close(gradient, torch.zeros_like(gradient), rtol=0, atol=1e-10)
    with pytest.raises(ValueError, match="below 1/7"):
        em.implied_optimum(em.NormalInverseWishart, y, entropy_weight=0.15)
    with pytest.raises(ValueError, match="covariance must be"):
        em.implied_optimum(em.NormalInverseWishart, y * y.new_tensor([1, 1, 0]), entropy_weight=0.1)
