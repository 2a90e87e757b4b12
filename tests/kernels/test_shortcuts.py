"""A loss that has been called before gives what a first call would."""

import pytest
import torch
from torch.testing import assert_close

import evidential_math as em
from evidential_math import losses


def warm(loss, q, y, **options):
    for _ in range(3):
        loss(q, y, **options)


def test_a_repeated_call_skips_the_way_and_reads_its_own_tensors(monkeypatch):
    warm(em.inner_loss, em.Dirichlet(torch.ones(5, 3).requires_grad_()), torch.randint(3, (5,)))
    monkeypatch.delattr(losses, "_loss")
    a, y = (1 + torch.rand(3, 5)).T.requires_grad_(), torch.randint(3, (5,))
    found = em.inner_loss(em.Dirichlet(a), y)
    expected = torch.nn.functional.cross_entropy(a.log(), y)
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, a), torch.autograd.grad(expected, a))


def test_it_still_ignores_and_refuses_labels():
    q = em.Dirichlet(1 + torch.rand(4, 3))
    logits = q.concentration.log()
    for ignored in -100, 1:
        warm(em.inner_loss, q, torch.tensor([0, 2, 2, 0]), ignore_index=ignored)
        y = torch.tensor([0, ignored, 2, 0])
        expected = torch.nn.functional.cross_entropy(logits, y, ignore_index=ignored)
        assert_close(em.inner_loss(q, y, ignore_index=ignored), expected)
    with pytest.raises(ValueError, match="class label"):
        em.inner_loss(q, torch.tensor([0, 3, 2, 0]))


def test_no_setting_is_taken_for_another():
    raw, y = torch.randn(6, 2), torch.randint(2, (6,))
    heads = [em.nn.DirichletHead(None, 2, activation=name) for name in ("softplus", "exp")]
    settings = {}, {"base": "squared"}, {"entropy_weight": 0.5}, {"entropy_weight": 0.25}
    for head in *heads, em.nn.BetaHead(None):
        for options in *settings, {"reduction": "sum"}, {"reduction": "none"}:
            for loss in em.inner_loss, em.outer_loss:
                expected = loss(head(raw), y, mask=y >= 0, **options)
                for _ in range(3):
                    assert_close(loss(head(raw), y, **options), expected)
