"""The shortcuts of the kernels give what the general code gives."""

import math
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import evidential_math as em
from evidential_math.kernels import columns
from evidential_math.kernels.llvm import kernel

ROWS = columns.WORTHWHILE + 3
HEADS = {
    "nig": (em.nn.NormalInverseGammaHead(None), em.methods.Amini2020()),
    "gamma": (em.nn.GammaHead(None, activation="exp"), em.methods.Charpentier2022()),
    "dirichlet": (em.nn.DirichletHead(None, 11), em.methods.Sensoy2018(annealing_epochs=0)),
    "1+exp": (em.nn.DirichletHead(None, 3, activation="exp"), em.methods.Charpentier2020()),
}


def draw(head, *shape, dtype=torch.float32):
    raw = 33 * torch.rand(*shape, head.raw_features, dtype=dtype) - 16.5
    return raw.requires_grad_(), torch.randint(3, shape)


def results(name, raw, y):
    head, method = HEADS[name]
    values = method(head(raw), y, reduction="none")
    return values.detach(), torch.autograd.grad(values.sum(), raw)[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", HEADS)
def test_a_saturated_element_changes_no_bit_of_another(name, dtype):
    raw, y = draw(HEADS[name][0], 1000, dtype=dtype)
    with mock.patch.object(kernel, "_run", wraps=kernel._run) as run:
        moderate = results(name, raw, y)
        assert run.call_count == 1
        raw.data[-1, -1] = -100
        general = results(name, raw, y)
        assert run.call_count == 3
    assert_close([x[:-1] for x in general], [x[:-1] for x in moderate], rtol=0, atol=0)


@pytest.mark.parametrize("name", ["nig", "gamma"])
@pytest.mark.parametrize("shape", [(ROWS,), (3, ROWS)])
def test_a_heads_gradient_is_not_stacked(backend, name, shape):
    raw, y = draw(HEADS[name][0], *shape)
    with mock.patch("torch.stack", wraps=torch.stack) as stack:
        actual = results(name, raw / 4, y)
    assert stack.called == (backend == "torch")
    with em.kernels.use_backend("torch"):
        assert_close(actual, results(name, raw / 4, y), rtol=1e-4, atol=1e-5)


def test_one_output_is_no_output_with_another_axis():
    raw, y = draw(HEADS["nig"][0], ROWS)
    q = em.nn.NormalInverseGammaHead(None, outputs=1)(raw)
    values = HEADS["nig"][1](q, y[:, None], reduction="none")[:, 0]
    actual = values, torch.autograd.grad(values.sum(), raw)[0]
    assert_close(actual, results("nig", raw, y), rtol=0, atol=0)


def test_a_heads_parameters_keep_their_place_in_the_graph():
    head, method = HEADS["nig"]
    raw, y = draw(head, ROWS, dtype=torch.float64)

    def derivatives(rows):
        q = head(raw[:rows])
        loss = 3 * method(q, y[:rows], reduction="sum")
        (in_gamma,) = torch.autograd.grad(loss, q.gamma, retain_graph=True)
        (with_another_use,) = torch.autograd.grad(loss + q.nu.sum(), raw, retain_graph=True)
        (first,) = torch.autograd.grad(loss, raw, create_graph=True)
        second = torch.autograd.grad(first.sum(), raw)[0]
        return [x[:50] for x in (in_gamma, with_another_use, first, second)]

    assert_close(derivatives(ROWS), derivatives(50))


def test_columns_are_recognised_only_in_their_order():
    a, b, c, d = torch.zeros(5, 4).unbind(-1)
    assert columns.are_columns([a, b, c, d])
    assert columns.are_columns(torch.zeros(3, 4, 5).unbind(1))
    for others in [a, c, b, d], [a, b], [a, b, c, d.clone()], [a, a, a, a], [d, c, b, a]:
        assert not columns.are_columns(list(others))


def test_a_sum_does_not_depend_on_the_number_of_threads():
    q, before, totals = em.Gamma(torch.rand(300_000).double() + 1, 2.0), torch.get_num_threads(), []
    try:
        for threads in 1, 2, 3:
            torch.set_num_threads(threads)
            totals.append(em.inner_loss(q, torch.ones(300_000)).item())
    finally:
        torch.set_num_threads(before)
    assert len(set(totals)) == 1
    assert math.isfinite(totals[0])


def test_a_subclass_with_other_terms_is_not_fused():
    class Mixin:
        def compose(self, q, y):
            return {name: (2 * c, x) for name, (c, x) in super().compose(q, y).items()}

    class Doubled(Mixin, em.methods.Amini2020):
        pass

    q = em.NormalInverseGamma(torch.zeros(3, requires_grad=True), 2.0, 3.0, 1.5)
    plain = em.methods.Amini2020()(q, torch.ones(3))
    assert plain.grad_fn.name() == "FusedBackward"
    assert_close(Doubled()(q, torch.ones(3)), 2 * plain)


@pytest.mark.parametrize(("name", "dtype"), [("nig", torch.float32), ("1+exp", torch.float64)])
def test_one_kernel_gives_the_variances_that_two_give_with_gradients(backend, name, dtype):
    head = HEADS[name][0]
    raw, _ = draw(head, 3, 37, dtype=dtype)
    for z in raw, 8 * raw, raw[0, 0], raw[:0]:  # the second saturates the head
        expected = em.measures.variance_decomposition(head(z))
        assert all(x.requires_grad for x in expected)
        for _ in "first", "remembered":
            found = em.measures.variance_decomposition(head(z.detach()))
            assert_close(found, expected, rtol=0, atol=0)
