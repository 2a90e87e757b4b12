"""Weights, masks, labels, reductions and errors of the two losses."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

import evidential_math as em


def elementwise(loss, q, y):
    return loss(q, y, reduction="none") - 0.2 * q.entropy()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_masks_and_weights_cover_both_terms(backend, problem, loss, reduction):
    parameters, y = problem.draw(7, 3)
    q, weight, mask = problem.family(*parameters), torch.rand(7, 1), torch.rand(7, 3) > 0.4
    value = loss(q, y, entropy_weight=0.2, sample_weight=weight, mask=mask, reduction=reduction)
    factor = weight.double() * mask
    terms = factor * elementwise(loss, q, y)
    expected = {"none": terms, "sum": terms.sum(), "mean": terms.sum() / factor.sum()}[reduction]
    upstream = torch.randn_like(value)
    assert_close(value, expected)
    assert_close(*[torch.autograd.grad(v, parameters, upstream) for v in (value, expected)])


def test_the_plain_mean_covers_every_output(backend, problem, loss):
    parameters, y = problem.draw(5, 3)
    q = problem.family(*parameters)
    assert_close(loss(q, y, entropy_weight=0.2), elementwise(loss, q, y).mean())


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_masked_target_may_be_missing(backend, problem, loss, create_graph):
    parameters, y = problem.draw(4)
    mask = torch.tensor([True, False, True, True])
    expected = loss(problem.family(*[x[mask] for x in parameters]), y[mask], entropy_weight=0.2)
    y[1] = math.nan if y.is_floating_point() else -7
    value = loss(problem.family(*parameters), y, mask=mask, entropy_weight=0.2)
    assert_close(value, expected)
    for gradient in torch.autograd.grad(value, parameters, create_graph=create_graph):
        assert gradient.isfinite().all()
        assert (gradient[1] == 0).all()


@pytest.mark.parametrize("rows", [0, 3])
def test_nothing_kept_gives_zero(backend, problem, loss, rows):
    parameters, y = problem.draw(rows)
    mask = torch.zeros(rows, dtype=torch.bool) if rows else None
    value = loss(problem.family(*parameters), y, mask=mask, entropy_weight=0.2)
    assert value == 0
    assert all((g == 0).all() for g in torch.autograd.grad(value, parameters))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("ignore_index", [-100, 1])
def test_the_inner_loss_weighs_classes_like_cross_entropy(backend, reduction, ignore_index):
    logits, weight = torch.randn(6, 4, 5, 2), torch.rand(4)
    y = torch.randint(4, (6, 5, 2))
    y[0] = ignore_index
    q = em.Dirichlet.from_channels(logits.exp())
    options = {"ignore_index": ignore_index, "reduction": reduction}
    assert_close(
        em.inner_loss(q, y, class_weight=weight, **options),
        cross_entropy(logits, y, weight, **options),
    )


@pytest.mark.parametrize("base", ["nll", "squared"])
def test_soft_labels_mix_the_losses_of_the_classes(backend, loss, base):
    q, y = em.Dirichlet(0.1 + torch.rand(5, 3)), torch.rand(5, 3).softmax(-1)
    weight = torch.tensor([0.5, 0.0, 2.0])
    options = {"base": base, "entropy_weight": 0.2}
    each = [loss(q, torch.full((5,), k), reduction="none", **options) for k in range(3)]
    expected = (y * weight * torch.stack(each, -1)).sum() / (y * weight).sum()
    assert_close(loss(q, y, class_weight=weight, **options), expected)
    labels = torch.tensor([0, 1, 2, 2, 1])
    assert_close(
        *[loss(q, y, class_weight=weight, **options) for y in (labels, one_hot(labels).float())]
    )


def test_beta_takes_booleans_and_class_weights(loss):
    q, y = em.Beta(1 + torch.rand(4), 1 + torch.rand(4)), torch.tensor([True, False, True, True])
    expected = loss(q, y.long(), sample_weight=torch.where(y, 3.0, 1.0))
    for target in y, y.float(), y.to(torch.uint8):
        assert_close(loss(q, target, class_weight=[1.0, 3.0]), expected)


def test_a_scalar_q_takes_any_number_of_targets(backend, problem, loss):
    parameters, y = problem.draw()[0], problem.draw(6, 2)[1]
    q = problem.family(*parameters)
    values = loss(q, y, entropy_weight=0.2), elementwise(loss, q.expand((6, 2)), y).mean()
    assert_close(*values)
    assert_close(*[torch.autograd.grad(value, parameters) for value in values])


def test_numbers_lists_and_arrays_keep_their_precision():
    q = em.NormalInverseGamma(np.array([0.1, 0.2]), 1, 2, 0.3)
    expected = em.inner_loss(q, torch.tensor([0.1, 0.7], dtype=torch.float64))
    assert em.inner_loss(q, [0.1, 0.7]) == em.inner_loss(q, np.array([0.1, 0.7])) == expected


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_is_computed_in_float32(backend, dtype, autocast):
    parameters = [torch.tensor([x], dtype=dtype, requires_grad=True) for x in (0, 100, 100, 100)]
    y = torch.ones(1, dtype=dtype)
    with torch.autocast(y.device.type, dtype=dtype, enabled=autocast):
        value = em.inner_loss(em.NormalInverseGamma(*parameters), y)
    assert value.dtype == torch.float32
    assert value.item() == pytest.approx(1.42146, abs=1e-5)
    assert all(g.dtype == dtype for g in torch.autograd.grad(value, parameters))


@pytest.mark.parametrize(("batch", "target"), [((4, 1), (4,)), ((4,), (4, 1)), ((4,), ())])
def test_targets_never_broadcast(problem, loss, batch, target):
    q, y = problem.family(*problem.draw(*batch)[0]), problem.draw(*target)[1]
    with pytest.raises(ValueError, match="shape") as error:
        loss(q, y)
    assert str(list(y.shape)) in str(error.value)
    assert str(list(batch)) in str(error.value)


CLASSES, COUNTS = em.Dirichlet(torch.ones(2, 3)), em.Gamma(torch.ones(2), 1.0)


@pytest.mark.parametrize(
    ("q", "y", "options", "message"),
    [
        (CLASSES, [0, 3], {}, r"y must be a class label from 0 to 2, got 3 at index \[1\]"),
        (CLASSES, [-1, 0], {}, "y must be .* got -1"),
        (CLASSES, [0.0, 1.0], {}, "labels must be integers"),
        (CLASSES, [[0.5, 0.6, -0.1]] * 2, {}, "y must be non-negative.* got -0.1"),
        (em.Beta(1.0, 1.0), 2, {}, "y must be .* got 2"),
        (em.Beta(1.0, 1.0), 1.5, {}, "y must be a probability, got 1.5"),
        (COUNTS, [1, -2], {}, "y must be a count.* got -2"),
        (COUNTS, [1.5, 2], {}, "y must be a count.* got 1.5"),
        (COUNTS, [math.inf, 2], {}, "y must be a count.* got inf"),
        (em.NormalInverseGamma(0, 1, 2, 1), math.nan, {}, "y must be finite, got nan"),
        (COUNTS, [1, 2], {"reduction": "avg"}, "reduction .* 'avg'"),
        (COUNTS, [1, 2], {"base": "brier"}, "base .* 'brier'"),
        (COUNTS, [1, 2], {"entropy_weight": math.nan}, "entropy_weight .* nan"),
        (COUNTS, [1, 2], {"entropy_weight": torch.ones(2)}, r"entropy_weight .* \[2\]"),
        (COUNTS, [1, 2], {"sample_weight": [1, -1]}, "sample_weight .* -1"),
        (COUNTS, [1, 2], {"sample_weight": [[1], [1]]}, r"sample_weight has shape \[2, 1\]"),
        (COUNTS, [1, 2], {"mask": [True] * 3}, r"mask has shape \[3\]"),
        (COUNTS, [1, 2], {"class_weight": [1, 1]}, "class_weight needs .* Gamma"),
        (CLASSES, [1, 2], {"class_weight": [1, 1]}, r"class_weight must have shape \[3\]"),
        (CLASSES, [1, 2], {"class_weight": [1, -1, 1]}, "class_weight .* -1"),
    ],
)
def test_bad_values_are_named(loss, q, y, options, message):
    with pytest.raises(ValueError, match=message):
        loss(q, y, **options)


def test_bad_types_are_named(loss):
    with pytest.raises(TypeError, match="mask must be boolean"):
        loss(COUNTS, [1, 2], mask=[1, 0])
    with pytest.raises(TypeError, match=r"torch\.distributions\.gamma\.Gamma"):
        loss(torch.distributions.Gamma(1.0, 1.0), 1)


@pytest.mark.parametrize("base", ["nll", "squared"])
@pytest.mark.parametrize("class_weight", [None, [0.0, 1.0, 2.0]])
def test_an_unchecked_bad_label_gives_nan(backend, loss, base, class_weight):
    a = torch.ones(5, 3, requires_grad=True)
    y = torch.tensor([1, 3, -1, 2**40, -(2**62)])
    q = em.Dirichlet(a, validate_args=False)
    values = loss(q, y, base=base, class_weight=class_weight, reduction="none")
    bad = [False, True, True, True, True]
    assert values.isnan().tolist() == bad
    assert torch.autograd.grad(values.sum(), a)[0].isnan().any(-1).tolist() == bad


@pytest.mark.parametrize("base", ["nll", "squared"])
def test_an_unchecked_bad_count_gives_nan(backend, loss, base):
    q = em.Gamma(2.0, 1.0, validate_args=False)
    values = loss(q, torch.tensor([2.0, -1.0, 0.5]), base=base, reduction="none")
    assert values.isnan().tolist() == [False, True, True]


def test_the_squared_outer_loss_is_infinite_without_a_variance(backend):
    q = em.NormalInverseGamma(0.0, 1.0, torch.tensor([0.5, 1.0, 2.0]), 1.0)
    values = em.outer_loss(q, torch.ones(3), base="squared", reduction="none")
    assert values.tolist() == [math.inf, math.inf, 2.0]
    assert em.outer_loss(q, torch.ones(3), base="squared") == math.inf
