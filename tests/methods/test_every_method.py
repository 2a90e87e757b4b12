"""What holds for every method. The verification compares their values with mpmath's."""

import inspect
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import evidential_math as em


def test_every_method_is_verified():
    from evidential_math.verification.claims.library.methods import OBJECTIVES

    names = set(em.methods.__all__) - {"Method", "fuse"}
    assert len(names) >= 18
    assert names == set(OBJECTIVES)


def test_every_term_is_reduced_over_the_same_elements(case):
    raw, y = case.draw(5, 3)
    q, weight = case.bare(raw), torch.rand(5, 1, dtype=torch.float64)
    each, mean = case.terms(q, y, reduction="none"), case.terms(q, y)
    total = case.terms(q, y, sample_weight=weight, reduction="sum")
    weighted = case.terms(q, y, sample_weight=weight)
    for name, values in each.items():
        assert values.shape == (5, 3)
        assert_close(mean[name], values.mean())
        assert_close(total[name], (weight * values).sum())
        assert_close(weighted[name], total[name] / (3 * weight.sum()))
    assert_close(case(q, y), sum(mean.values()))


def test_numpys_scalars_serve_as_settings_and_inputs(case):
    raw, y = case.draw(5, dtype=torch.float32)
    q, inputs = case.arguments(case.bare(raw))
    parameters = inspect.signature(case.kind).parameters.values()
    settings = {x.name: x.default for x in parameters if x.default is not x.empty} | case.settings

    def in_numpy(values):
        kinds = {bool: np.bool_, int: np.int64, float: np.float32}
        return {name: kinds[type(x)](x) if type(x) in kinds else x for name, x in values.items()}

    found = case.kind(**in_numpy(settings))(q, y, **in_numpy(inputs))
    assert_close(found, case.method(q, y, **inputs))


def test_functionalize(case):
    raw, y = case.draw(5)

    def function(raw):
        return case(case.bare(raw), y)

    found = torch.func.functionalize(torch.func.grad_and_value(function))(raw)
    assert_close(found, (*torch.autograd.grad(function(raw), raw), function(raw)))


def test_a_dropped_element_may_hold_anything(case):
    raw, y = case.draw(6)
    mask = torch.tensor([True, False, True, True, False, True])
    expected = case(case.bare(raw[mask]), y[mask])
    y[~mask] = math.nan if y.is_floating_point() else -7
    saturated = raw - 1e4 * (torch.arange(6) == 1).unsqueeze(-1)
    value = case(case.bare(saturated), y, mask=mask)
    assert_close(value, expected)
    assert_close(*[torch.autograd.grad(x, raw) for x in (value, expected)])


@pytest.mark.parametrize("rows", [0, 3])
def test_nothing_kept_gives_zero(case, rows):
    raw, y = case.draw(rows)
    value = case(case.bare(raw), y, mask=torch.zeros(rows, dtype=torch.bool) if rows else None)
    assert value == 0
    assert not torch.autograd.grad(value, raw)[0].any()


def test_class_weights_and_ignored_labels(case):
    raw, y = case.draw(8)
    q = case.bare(raw)
    if case.family not in (em.Dirichlet, em.Beta):
        with pytest.raises(ValueError, match="class_weight needs a family over classes"):
            case(q, y, class_weight=[1.0, 2.0])
        return
    weights = 1.0 + torch.arange(case.size or 2)
    assert_close(case(q, y, class_weight=weights), case(q, y, sample_weight=weights[y]))
    assert_close(case(q, torch.where(y == 0, -100, y)), case(q, y, mask=y != 0))


def test_a_scalar_q_takes_any_number_of_targets(case):
    raw, y = case.draw(4)
    q, inputs = case.arguments(case.bare(raw[0]))
    inputs = case.arguments(case.bare(raw))[1]
    assert_close(case.method(q, y, **inputs), case(case.bare(raw[0].expand(4, -1)), y))


def test_targets_do_not_broadcast(case):
    raw, y = case.draw(4)
    with pytest.raises(ValueError, match=r"y has shape \[4.*batch shape \[4, 1\]"):
        case(case.bare(raw[:, None]), y)


def test_float32_stays_finite_and_float32_at_saturation(case):
    raw, y = case.draw(32, dtype=torch.float32)
    value = case(case.bare(8 * raw), y)
    assert value.dtype == torch.float32
    assert_close(value, case(case.bare(8 * raw.double()), y).float(), rtol=1e-4, atol=0)
    assert torch.autograd.grad(value, raw)[0].isfinite().all()


def test_settings_are_checked_and_shown(case):
    for name in vars(case.method):
        if name.endswith("weight"):
            assert f"{name}=" in repr(case.method)
            with pytest.raises(ValueError, match=f"{name} must .* got -1"):
                case.kind(**case.settings | {name: -1})
    with pytest.raises(TypeError, match="must be an evidential_math"):
        case(torch.distributions.Normal(0.0, 1.0), 0)


def test_the_call_and_the_terms_have_one_gradient(case, backend):
    raw, y = case.draw(6)
    value = case(case.bare(raw), y)
    with em.kernels.use_backend("torch"):
        values = value, sum(case.terms(case.bare(raw), y).values())
    assert_close(*values)
    assert_close(*[torch.autograd.grad(value, raw) for value in values])


def test_a_call_takes_at_most_twelve_launches(case):
    pytest.importorskip("triton")
    from without_gpu.device import Device

    if case.family is em.NormalInverseWishart:
        pytest.skip("its linear algebra is in plain torch operations")
    with Device().running() as device:
        raw, y = map(device.put, case.draw(300, dtype=torch.float32))
        ood, filler, one = (
            device.put(x) for x in (case.draw(200)[0], torch.ones(300), torch.ones(()))
        )
        ood = ood.detach().float().requires_grad_()
        for buffer in case.method.buffers():
            device.put(buffer)
        device.launches.clear()
        given = {"ood": case.bare(ood), "distance": filler, "log_evidence": filler}
        q, inputs = case.arguments(case.bare(raw), **given)
        torch.autograd.grad(case.method(q, y, **inputs), [raw, ood], one, allow_unused=True)
    assert 0 < len(device.launches) <= 12
    assert device.waits == []
