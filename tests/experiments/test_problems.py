import numpy as np
import pytest
import torch
from evidential_math.experiments.problems import PROBLEMS

import evidential_math as em

each = pytest.mark.parametrize("problem", PROBLEMS.values(), ids=list(PROBLEMS))


@each
def test_the_data_depend_on_the_rng_alone_and_fill_the_region(problem):
    first, again = (problem.simulator(500)(np.random.default_rng(1)) for _ in range(2))
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert [float(x) for x in first[0].aminmax()] == pytest.approx(problem.region, abs=0.1)


@each
def test_the_labels_follow_the_true_parameters(problem):
    x, y = problem.simulator(40_000)(np.random.default_rng(0))
    truth = problem.truth(x)
    if "probs" in truth:
        mean = truth["probs"]
        variance = mean * (1 - mean)
        y = torch.nn.functional.one_hot(y) if mean.dim() == 2 else y
    else:
        mean, variance = (truth.get(name, truth.get("rate")) for name in ("mean", "variance"))
    z = (y - mean) / variance.sqrt()
    for half in z[x[:, 0] < x.median()], z[x[:, 0] > x.median()]:  # five standard errors or more
        assert half.mean(0).abs().max() < 0.04
        assert (half.var(0) - 1).abs().max() < 0.1
    if "covariance" in truth:
        assert float(z.prod(-1).mean()) == pytest.approx(0.6, abs=0.03)


@each
def test_both_networks_speak_of_the_same_parameters(problem):
    q = problem.second_order()(problem.grid)
    theta = em.reference.parameters.parameters_of(problem.first_order()(problem.grid))
    truth = problem.truth(problem.grid)
    assert isinstance(q, problem.family)
    for name, marginal in q.marginals().items():
        assert marginal.batch_shape == theta[name].shape == truth[name].shape


def test_the_implied_optimum_is_that_of_the_true_law():
    q = PROBLEMS["regression"].implied_optimum(0.1)
    medians = [float(x.median()) for x in (q.nu, q.alpha, q.beta)]
    assert medians == pytest.approx([10, 3.5, 45], rel=0.01)
