"""A model that returns a distribution, under the training tools that come with torch."""

import io

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import evidential_math as em

# The compiler reads the `grad` of each input itself, and hides this warning unless it is an error.
pytestmark = pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")

# The compiler of torch 2.11 cannot list an object's attributes, and so breaks its graph there.
TRACES_METHODS = torch.__version__ >= "2.13"

HEADS = {
    "Dirichlet": lambda: em.nn.DirichletHead(4, 3),
    "Beta": lambda: em.nn.BetaHead(4),
    "Gamma": lambda: em.nn.GammaHead(4),
    "NIG": lambda: em.nn.NormalInverseGammaHead(4),
    "NIW": lambda: em.nn.NormalInverseWishartHead(4, 2),
    "Categorical": lambda: em.nn.CategoricalHead(4, 3),
    "Bernoulli": lambda: em.nn.BernoulliHead(4),
    "Normal": lambda: em.nn.NormalHead(4),
    "Poisson": lambda: em.nn.PoissonHead(4),
    "MultivariateNormal": lambda: em.nn.MultivariateNormalHead(4, 2),
}


class Shifted(em.Family):
    """A user's family, which keeps one of torch's distributions."""

    arg_constraints = {"loc": torch.distributions.constraints.real}

    def __init__(self, loc):
        self.loc, self.normal = loc, torch.distributions.Normal(loc, 1.0, validate_args=False)
        super().__init__(loc.shape, validate_args=False)

    def predictive(self):
        return self.normal


class ShiftedHead(torch.nn.Linear):
    def forward(self, x):
        return Shifted(super().forward(x).float().squeeze(-1))


HEADS["own"] = lambda: ShiftedHead(4, 1)


def heads(*names):
    return pytest.mark.parametrize("head", [HEADS[n] for n in names or HEADS], ids=names or HEADS)


def nll(q):
    """The mean negative log-likelihood of targets that are all 1."""
    if isinstance(q, em.Family):
        y = torch.ones(q.batch_shape + q.observation_shape, dtype=torch.long)
        return em.inner_loss(q, y)
    return -q.log_prob(torch.ones(q.event_shape)).mean()


def with_gradients(loss, model):
    return loss, torch.autograd.grad(loss, list(model.parameters()))


@heads("Dirichlet", "NIW", "Categorical", "Normal", "Poisson", "own")
def test_export_saves_and_loads_for_any_batch_size(head):
    model, file = head(), io.BytesIO()
    rows = ({0: torch.export.Dim("rows")},)
    torch.export.save(torch.export.export(model, (torch.randn(5, 4),), dynamic_shapes=rows), file)
    x = 60 * torch.randn(7, 4)
    q = torch.export.load(file).module()(x)
    assert (type(q), q.batch_shape) == (type(model(x)), (7,))
    assert_close(nll(q), nll(model(x)))


@pytest.mark.parametrize("strict", [False, True])
def test_export_takes_a_distribution(strict):
    if strict and not TRACES_METHODS:
        pytest.skip("the compiler of this torch cannot take a distribution apart")

    class Mean(torch.nn.Module):
        def forward(self, q):
            return q.mean, q[1:]

    first, second = (HEADS["NIG"]()(torch.randn(5, 4)).detach() for _ in range(2))
    mean, rest = torch.export.export(Mean(), (first,), strict=strict).module()(second)
    assert_close((mean, rest.mean), (second.mean, second.mean[1:]))


@heads("NIG", "Normal", "own")
def test_one_graph_returns_a_distribution_and_another_takes_it(head):
    torch.compiler.reset()
    model, x = head(), torch.randn(5, 4)
    q = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
    loss = torch.compile(nll, fullgraph=True, backend="eager")(q)
    assert_close(with_gradients(loss, model), with_gradients(nll(model(x)), model))


@heads("NIG", "own")
def test_the_tensor_methods_compile(head):
    def rearranged(q):
        return em.cat([q[1:].reshape(-1), q.detach().cpu()]).to(torch.float64)

    torch.compiler.reset()
    model, x = head(), torch.randn(5, 4)
    q = torch.compile(rearranged, fullgraph=TRACES_METHODS, backend="eager")(model(x))
    assert_close(with_gradients(nll(q), model), with_gradients(nll(rearranged(model(x))), model))


@heads()
def test_activation_checkpointing(head):
    model, x = head(), torch.randn(5, 4)
    q = checkpoint(model, x, use_reentrant=False)
    loss = checkpoint(nll, q, use_reentrant=False)
    assert_close(with_gradients(loss, model), with_gradients(nll(model(x)), model))


@heads()
def test_autocast_lowers_only_the_linear_layer(head):
    model, x = head(), torch.randn(5, 4)
    with torch.autocast("cpu", torch.bfloat16):
        q = model(x)
        loss = nll(q[1:])
    assert loss.dtype == torch.float32
    assert_close(loss, nll(q[1:]), rtol=0, atol=0)
    expected = with_gradients(nll(model(x[1:])), model)
    assert_close(with_gradients(loss, model), expected, rtol=0.05, atol=0.05)
