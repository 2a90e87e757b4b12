"""Second derivatives, torch.func, torch.compile and the rest of autograd."""

import copy

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.distributions import kl_divergence
from torch.testing import assert_close

import evidential_math as em


def objective(problem, loss, y, **options):
    return lambda *parameters: loss(problem.family(*parameters), y, entropy_weight=0.3, **options)


@pytest.mark.parametrize("base", ["nll", "squared"])
def test_derivatives_match_finite_differences(problem, loss, base):
    parameters, y = problem.draw(2)
    function = objective(problem, loss, y, base=base, reduction="none")
    assert gradcheck(function, parameters, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, parameters, check_fwd_over_rev=True, fast_mode=True)


def test_kl_and_density_have_two_derivatives(problem):
    first, second = problem.draw(2)[0], problem.draw(2)[0]
    theta = problem.family(*first).sample().requires_grad_()

    def kl(*x):
        return kl_divergence(problem.family(*x[: len(first)]), problem.family(*x[len(first) :]))

    def density(theta, *x):
        return problem.family(*x, validate_args=False).log_prob(theta)

    for function, inputs in (kl, first + second), (density, [theta, *first]):
        assert gradcheck(function, inputs)
        assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("name", ["Dirichlet", "Beta", "NormalInverseGamma"])
def test_targets_weights_and_lambda_are_differentiable(name, loss):
    shape = (4, 3) if name == "Dirichlet" else (4,)
    count = {"Dirichlet": 1, "Beta": 2, "NormalInverseGamma": 4}[name]
    q = getattr(em, name)(*(1 + torch.rand(count, *shape, dtype=torch.float64)))
    inputs = [
        (0.1 + 0.8 * torch.rand(size, dtype=torch.float64)).requires_grad_()
        for size in (shape, (4,), ())
    ]
    for backend in em.kernels.available_backends():
        with em.kernels.use_backend(backend):
            assert gradcheck(
                lambda y, w, strength: loss(q, y, sample_weight=w, entropy_weight=strength),
                inputs,
                fast_mode=True,
            )


@pytest.mark.parametrize("outer", [torch.func.jacfwd, torch.func.jacrev])
@pytest.mark.parametrize("inner", [torch.func.jacfwd, torch.func.jacrev])
def test_every_nesting_of_modes_gives_the_hessian(outer, inner):
    x = torch.tensor([3.0, 2.0], dtype=torch.float64)

    def textbook(x):
        return x[0] / x[1] - 4 * (x[0].digamma() - x[1].log())

    hessian = outer(inner(lambda x: em.outer_loss(em.Gamma(x[0], x[1]), 4)))(x)
    assert_close(hessian, torch.autograd.functional.hessian(textbook, x))


def test_per_example_gradients(problem, loss):
    parameters, y = problem.draw(5)
    expected = torch.autograd.grad(
        objective(problem, loss, y, reduction="sum")(*parameters), parameters
    )
    per_example = torch.func.grad(lambda x, y: objective(problem, loss, y)(*x))
    assert_close(list(torch.vmap(per_example)(parameters, y)), list(expected))


def assert_functionalizes(function, parameters):
    results = []
    for f in function, torch.func.functionalize(function):
        value = f(*parameters)
        results.append([value, *torch.autograd.grad(value, parameters)])
    assert_close(*results)


def test_functionalize(problem, loss):
    parameters, y = problem.draw(5)
    assert_functionalizes(objective(problem, loss, y, mask=torch.arange(5) > 0), parameters)


@pytest.mark.parametrize("head", [em.nn.BetaHead, em.nn.GammaHead, em.nn.NormalInverseGammaHead])
def test_functionalize_a_saturated_head(head, loss):
    head = head(None, activation="exp")
    raw = torch.tensor([[100.0], [-50.0]]).repeat(1, head.raw_features).requires_grad_()
    assert_functionalizes(lambda raw: loss(head(raw), torch.ones(2)), [raw])


def test_functionalize_a_censored_loss():
    parameters = [torch.tensor([x, 2.5], requires_grad=True) for x in (0.5, 2.0, 3.0, 1.5)]
    assert_functionalizes(
        lambda *x: em.censored_loss(em.NormalInverseGamma(*x), torch.ones(2), torch.inf), parameters
    )


def test_values_are_checked_under_grad_but_not_under_vmap():
    def entropy(rate):
        return em.Gamma(1.0, rate).entropy()

    with pytest.raises(ValueError, match="rate"):
        torch.func.grad(entropy)(torch.tensor(-1.0))
    assert torch.vmap(entropy)(torch.tensor([-1.0])).isnan()


def assert_compiles(function, parameters, **options):
    torch.compiler.reset()
    results = []
    for f in function, torch.compile(function, fullgraph=True, **options):
        value = f(*parameters)
        results.append([value, *torch.autograd.grad(value, parameters)])
    assert_close(*results)


def test_everything_traces_into_one_graph(problem):
    parameters, y = problem.draw(6)
    mask = torch.arange(6) > 1

    def function(*parameters):
        q = problem.family(*parameters)
        prior = problem.family(*[torch.ones_like(x) for x in parameters])
        losses = em.inner_loss(q, y, mask=mask) + em.outer_loss(q, y, entropy_weight=0.1)
        return losses + (kl_divergence(q, prior) + q.predictive().log_prob(mask.long())).mean()

    assert_compiles(function, parameters, backend="aot_eager")


def test_the_compiler_gets_one_operator_for_a_loss():
    graphs, head, method = [], em.nn.NormalInverseGammaHead(None), em.methods.Amini2020()

    def function(raw, y):
        return method(head(raw), y)

    torch.compiler.reset()
    keep = lambda graph, _: graphs.append(graph) or graph  # noqa: E731
    torch.compile(function, backend=keep)(torch.randn(5, 4, requires_grad=True), torch.randn(5))
    targets = [str(node.target) for graph in graphs for node in graph.graph.nodes]
    assert sum("evidential_math" in target for target in targets) == 1
    assert len(targets) < 50  # operation by operation, it would be 900


def test_inductor_keeps_the_digits_at_high_evidence():
    a = (1e8 * (1 + torch.rand(7, 4))).requires_grad_()
    y = torch.randint(4, (7,))

    def function(a):
        return em.outer_loss(em.Dirichlet(a), y, entropy_weight=1.0, reduction="sum") * 1e8

    assert_compiles(function, [a])


def test_checks_stay_on_after_compiling():
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    with pytest.raises(ValueError, match="concentration"):
        em.Dirichlet([1.0, -1.0])


def test_a_retained_graph_gives_the_same_gradient_again(backend, problem):
    parameters, y = problem.draw(5)
    value = -2.5 * objective(problem, em.outer_loss, y)(*parameters)
    first = torch.autograd.grad(value, parameters, retain_graph=True)
    kept = copy.deepcopy(first)
    assert_close(torch.autograd.grad(value, parameters), kept)
    assert_close(first, kept)


def test_changing_an_input_before_backward_is_an_error():
    a = torch.ones(4, 3, requires_grad=True) * 2
    value = em.inner_loss(em.Dirichlet(a), torch.zeros(4, dtype=torch.long))
    a.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        value.backward()


def test_export_and_meta_tensors_see_plain_operations(problem):
    parameters, y = problem.draw(5)

    class Objective(torch.nn.Module):
        def forward(self, y, *parameters):
            return objective(problem, em.inner_loss, y)(*parameters)

    exported = torch.export.export(Objective(), (y, *parameters)).module()
    parameters, y = problem.draw(5)
    assert_close(exported(y, *parameters), Objective()(y, *parameters))
    assert Objective()(*[x.to("meta") for x in (y, *parameters)]).is_meta


def test_inference_mode(problem, loss):
    parameters, y = problem.draw(5)
    expected = objective(problem, loss, y)(*parameters)
    with torch.inference_mode():
        assert_close(objective(problem, loss, y)(*[x.clone() for x in parameters]), expected)


def test_one_compilation_serves_every_batch_size():
    torch.compiler.reset()

    def function(a, y, strength):
        return em.outer_loss(em.Dirichlet(a), y, entropy_weight=strength)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    strength = torch.tensor(0.1, requires_grad=True)
    for rows in 5, 9:
        a, y = (1 + torch.rand(rows, 3)).requires_grad_(), torch.randint(3, (rows,))
        with torch.compiler.set_stance("default" if rows == 5 else "fail_on_recompile"):
            values = compiled(a, y, strength), function(a, y, strength)
        assert_close(*[torch.autograd.grad(value, [a, strength]) for value in values])


def test_the_compiled_operator_can_fall_back_on_plain_operations():
    def function(alpha, strength):
        return em.outer_loss(em.Gamma(alpha, 2.0), torch.arange(4), entropy_weight=strength)

    with em.kernels.use_backend("torch"):
        parameters = [torch.rand(4).requires_grad_(), torch.rand(()).requires_grad_()]
        assert_compiles(function, parameters, backend="aot_eager")


def test_torch_func_inside_compile():
    def function(x):
        return em.outer_loss(em.Gamma(x[0], x[1]), 4)

    per_example, x = torch.vmap(torch.func.jacrev(torch.func.grad(function))), 1 + torch.rand(3, 2)
    assert_close(torch.compile(per_example, fullgraph=True, backend="aot_eager")(x), per_example(x))
