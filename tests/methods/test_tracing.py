"""A user's subclass sums its terms in one kernel, whatever else it does with them."""

import copy
import io
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import evidential_math as em
from evidential_math.kernels import columns, fused

ROWS = columns.WORTHWHILE
HEAD = em.nn.DirichletHead(None, 3)


class Own(em.methods.Method):
    def __init__(self, use):
        super().__init__()
        self.use = use

    def compose(self, q, y):
        brier = em.outer_loss(q, y, base="squared", reduction="none")
        return {"brier": (1, brier), "other": (0.5, self.use(em.regularizers.masked_kl(q, y), q))}


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


def changed(x, _):
    half = 0.5 * x
    x *= 3
    return x + half


def without_gradient(x, q):
    with torch.no_grad():
        weight = 2 * x + q.entropy()
    return weight * x


def saved(x, _):
    torch.save(x.detach(), io.BytesIO())
    return x * copy.deepcopy(x.detach()) * x.tolist()[0]


def below_python(x, _):
    with torch._C.DisableTorchFunctionSubclass():  # as in TorchScript
        return x.square()


LINEAR = {
    "as it is": lambda x, _: x,
    "negated": lambda x, q: -q.entropy(),
    "combined": lambda x, q: 2 * x - em.measures.vacuity(q) * 0.1 + x,
}
OTHERS = {
    "squared": lambda x, _: x.square(),
    "mean": lambda x, _: x.mean(),
    "stacked": lambda x, q: torch.stack([x, q.entropy()]).amax(0),
    "in a function": lambda x, _: Doubled.apply(x),
    "changed": changed,
    "without gradient": without_gradient,
    "saved": saved,
    "below Python": below_python,
    "other q": lambda x, q: x + em.Dirichlet(q.concentration + 1).entropy(),
    "prior": lambda x, q: em.regularizers.reverse_kl(q, em.Dirichlet(torch.full((3,), 2.0))),
    "times zero": lambda x, _: 0 * x,
}


def both_ways(method, **options):
    raw = torch.randn(ROWS, 3, dtype=torch.float64, requires_grad=True)
    y = torch.randint(3, (ROWS,)).where(torch.arange(ROWS) != 1, -100)
    values = method(HEAD(raw), y, **options), sum(method.terms(HEAD(raw), y, **options).values())
    return [(x, torch.autograd.grad(x.sum(), raw)) for x in values]


@pytest.mark.parametrize("name", LINEAR | OTHERS)
def test_the_call_is_the_sum_of_the_terms(name):
    assert_close(*both_ways(Own((LINEAR | OTHERS)[name])), rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_with_weights(reduction):
    options = {"reduction": reduction, "class_weight": [0.0, 1.0, 2.0]}
    assert_close(*both_ways(Own(LINEAR["combined"]), **options), rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("name", LINEAR)
def test_sums_and_multiples_take_one_kernel(name):
    raw, y = torch.randn(ROWS, 3, requires_grad=True), torch.randint(3, (ROWS,))
    with mock.patch.object(
        fused.Call, "launch", autospec=True, side_effect=fused.Call.launch
    ) as run:
        Own(LINEAR[name])(HEAD(raw), y).backward()
    assert run.call_count == 1


def test_a_term_that_was_kept_has_its_values_later():
    kept, raw = [], torch.randn(ROWS, 3, requires_grad=True)
    y = torch.randint(3, (ROWS,))
    Own(lambda x, _: kept.append(x) or x)(HEAD(raw), y).backward()
    assert_close(kept[0].detach(), em.regularizers.masked_kl(HEAD(raw), y))
