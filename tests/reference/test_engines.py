"""The engines against separate runs of `torch.optim.Adam`, and what a member may depend on."""

import copy
import itertools
import math
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import evidential_math as em
from evidential_math.reference import Objective, Plan, train_ensembles
from evidential_math.reference.engines import batched
from evidential_math.reference.engines.batched import Batched
from evidential_math.reference.engines.order import orders
from evidential_math.reference.engines.replay import Replay
from evidential_math.reference.members import Member

CPU = torch.device("cpu")
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
INPUTS = torch.linspace(-1, 1, 15).view(5, 3)


def simulator(kind, n=150):
    def sample_data(rng):
        x = rng.normal(size=(n, 3))
        signal = x[:, 0] + rng.normal(size=n)
        return x, {
            "binary": (signal > 0).astype(float),
            "classes": np.digitize(signal, [-1, 0, 1]),
            "counts": rng.poisson(np.exp(x[:, 0])),
            "real": signal,
            "vector": np.stack([signal, x[:, 1] - signal], -1),
        }[kind]

    return sample_data


def network(head, *hidden):
    """Widths that leave a remainder in every block of the fused products."""
    hidden = hidden or (nn.Softplus, nn.Tanh)

    def make_model():
        widths = [3, 19, 7][-len(hidden) - 1 :]
        pairs = zip(itertools.pairwise([3, *widths[1:]]), hidden, strict=True)
        return nn.Sequential(*[x for (m, n), f in pairs for x in (nn.Linear(m, n), f())], head())

    return make_model


def plan_of(make_model, sample_data, **options):
    settings = {"members": 3, "epochs": 6, "batch_size": 70, "learning_rate": 0.01}
    return Plan(make_model, sample_data, INPUTS, **settings | options)


def train(plan, device="cpu"):
    return train_ensembles({"": plan}, device=device)[""]


def adam(plan, index):
    """The textbook loop, on the member's data, initial weights and order."""
    member = Member(plan, index, CPU)
    model = member.model
    optimizer = torch.optim.Adam(
        model.parameters(), plan.learning_rate, weight_decay=plan.weight_decay
    )
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, plan.epochs)
    for order in orders(member.order_key, range(plan.epochs), len(member.x)):
        for rows in order.split(plan.batch_size):
            optimizer.zero_grad()
            plan.loss(model(member.x[rows]), member.y[rows]).mean().backward()
            optimizer.step()
        if plan.schedule == "cosine":
            annealing.step()
    with torch.no_grad():
        return plan.read(model.eval()(INPUTS))


def assert_follows_adam(plan, engine, device="cpu"):
    ensemble = train(plan, device)
    assert ensemble.engines == (engine,)
    for index in range(plan.members):
        for name, expected in adam(plan, index).items():
            actual = ensemble.predictions[name][index]
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def saturated():
    head = em.nn.BetaHead(7, activation="exp", lower_bound=0)
    head.linear.bias.data += torch.tensor([100.0, 99.0])
    return head


def log_evidence(q):
    return {"raw": torch.stack([x.raw for x in q._inputs])}


CASES = {
    "bernoulli": (lambda: em.nn.BernoulliHead(7), "binary", Objective()),
    "categorical": (lambda: em.nn.CategoricalHead(7, 4), "classes", Objective()),
    "normal": (lambda: em.nn.NormalHead(7), "real", Objective()),
    "scale": (lambda: em.nn.NormalHead(7, activation="exp", predicts="scale"), "real", Objective()),
    "poisson": (lambda: em.nn.PoissonHead(7), "counts", Objective()),
    "beta": (lambda: em.nn.BetaHead(7, activation="exp"), "binary", Objective("outer", 0.01)),
    "dirichlet": (lambda: em.nn.DirichletHead(7, 4), "classes", Objective("inner", 0.1)),
    "nig": (lambda: em.nn.NormalInverseGammaHead(7), "real", Objective("inner", 0.01)),
    "gamma": (lambda: em.nn.GammaHead(7), "counts", Objective("outer")),
}


@pytest.mark.parametrize("engine", ["fused", "batched"])
@pytest.mark.parametrize("case", CASES)
def test_training_follows_separate_adam_runs(case, engine):
    head, kind, loss = CASES[case]
    plan = plan_of(network(head), simulator(kind), loss=loss, engine=engine, weight_decay=0.01)
    assert_follows_adam(plan, engine)


@pytest.mark.parametrize(("n", "batch"), [(1, 64), (17, 1), (300, 1000)])
def test_the_fused_engine_takes_any_batch(n, batch):
    make_model = network(CASES["normal"][0], nn.ReLU)
    assert_follows_adam(plan_of(make_model, simulator("real", n), batch_size=batch), "fused")


@pytest.mark.parametrize("engine", ["fused", "batched", "loop"])
def test_the_cosine_schedule_is_torchs(engine):
    options = {"engine": engine, "schedule": "cosine", "record_every": 4}
    assert_follows_adam(plan_of(network(CASES["normal"][0]), simulator("real"), **options), engine)


def test_the_fused_engine_trains_a_saturated_head():
    loss = Objective("outer", 0.01)
    plan = plan_of(network(saturated), simulator("binary"), loss=loss, read=log_evidence)
    assert_follows_adam(plan, "fused")


def normalised():
    return nn.Sequential(nn.Linear(3, 7, bias=False), nn.BatchNorm1d(7), em.nn.NormalHead(7))


class Projected(nn.Module):
    """Its members differ in a tensor that torch does not know of."""

    def __init__(self):
        super().__init__()
        self.projection, self.head = torch.randn(3, 7), em.nn.NormalHead(7)

    def forward(self, x):
        return self.head(x @ self.projection)


class Branching(em.nn.NormalHead):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def hooked():
    model = network(CASES["normal"][0])()
    model[0].register_forward_hook(lambda module, inputs, output: 2 * output)
    return model


def frozen():
    model = network(CASES["normal"][0])()
    model[0].requires_grad_(False)
    return model


def per_batch(q, y):
    return em.outer_loss(q, y, entropy_weight=1 / len(y))


def ragged(rng):
    return simulator("real", int(rng.integers(50, 100)))(rng)


def squared(output, y):
    return (output[:, 0] - y).square()


OTHERS = {
    "batch norm": (normalised, "real", Objective(), "batched"),
    "hook": (hooked, "real", Objective(), "batched"),
    "frozen": (frozen, "real", Objective(), "batched"),
    "gelu": (network(CASES["normal"][0], nn.GELU), "real", Objective(), "batched"),
    "own loss": (network(CASES["dirichlet"][0]), "classes", per_batch, "batched"),
    "tensor": (lambda: nn.Linear(3, 1), "real", squared, "batched"),
    "vector": (lambda: em.nn.MultivariateNormalHead(3, 2), "vector", Objective(), "batched"),
    "niw": (lambda: em.nn.NormalInverseWishartHead(3, 2), "vector", Objective("outer"), "batched"),
    "hidden state": (Projected, "real", Objective(), "loop"),
    "branch": (lambda: Branching(3), "real", Objective(), "loop"),
}


@pytest.mark.parametrize("case", OTHERS)
def test_any_model_finds_an_engine(case):
    make_model, kind, loss, engine = OTHERS[case]
    assert_follows_adam(plan_of(make_model, simulator(kind), loss=loss, epochs=2), engine)


def test_data_sets_may_differ_in_size():
    assert_follows_adam(plan_of(normalised, ragged, batch_size=100), "loop")


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_cuda_graphs_follow_separate_adam_runs(case):
    head, kind, loss = CASES[case]
    plan = plan_of(network(head), simulator(kind), loss=loss, epochs=8)
    with (
        mock.patch.object(batched, "_STEPS", 1),
        mock.patch("torch.cuda.graph", wraps=torch.cuda.graph) as captures,
    ):
        assert_follows_adam(plan, "batched", "cuda")
    assert captures.call_count == 1


class Graphs:
    """Stands in for `torch.cuda`. A graph keeps the call that it captured, and replays it."""

    def __init__(self, failure=None):
        self.capturing, self.replays, self._failure = None, 0, failure
        self.cuda = mock.MagicMock(CUDAGraph=self._graph, graph=self._capture)

    def _graph(self):
        graph = mock.Mock()

        def replay():
            self.replays += 1
            graph.call()

        graph.replay = replay
        return graph

    @contextmanager
    def _capture(self, graph, **options):
        self.capturing = graph
        try:
            yield
        finally:
            self.capturing = None

    def replay(self, steps, *inputs, replay):
        def capturable(*inputs):
            if self.capturing is None:
                with mock.patch("torch.cuda", cuda):
                    return steps(*inputs)
            if self._failure:
                raise self._failure
            self.capturing.call = partial(capturable, *inputs)

        cuda = torch.cuda
        with mock.patch("torch.cuda", self.cuda):
            replay(capturable, *inputs)


def train_batched(plan, graphs=None):
    engine = Batched([Member(plan, i, torch.device("cpu")) for i in range(2)], plan)
    if graphs:
        engine._replay = partial(graphs.replay, replay=Replay())
    with mock.patch.object(batched, "orders", wraps=batched.orders) as shuffles:
        engine.train(range(plan.epochs))
    assert shuffles.call_count == 2
    return engine._weights


def long_plan():
    plan = plan_of(network(CASES["normal"][0]), simulator("real"), epochs=83)
    size = len(Member(plan, 0, torch.device("cpu")).x)
    return replace(plan, batch_size=size // 2 + 1, schedule="cosine")


def test_a_replay_takes_each_step_once_and_covers_many_epochs():
    """An epoch has two steps, so a graph holds 16. Three calls warm up, and 3 epochs are left."""
    graphs = Graphs()
    assert torch.equal(train_batched(long_plan(), graphs), train_batched(long_plan()))
    assert graphs.replays == 2


def test_steps_that_cannot_be_captured_run_without_a_graph():
    graphs = Graphs(RuntimeError("Cannot copy between CPU and CUDA tensors"))
    with pytest.warns(RuntimeWarning, match="without CUDA graphs.*Cannot copy") as caught:
        assert torch.equal(train_batched(long_plan(), graphs), train_batched(long_plan()))
    assert (len(caught), graphs.replays) == (1, 0)


def dropping():
    return nn.Sequential(nn.Linear(3, 7), nn.Dropout(0.5), em.nn.NormalHead(7))


@pytest.mark.parametrize("make_model", [network(CASES["normal"][0]), dropping])
def test_a_member_depends_only_on_the_seed_and_its_index(make_model):
    plan, before = plan_of(make_model, simulator("real"), epochs=4), torch.get_rng_state()
    few = train(plan).predictions["mean"]
    assert torch.equal(before, torch.get_rng_state())
    torch.manual_seed(1)
    more = train(replace(plan, members=7, record_every=3))
    assert more.epochs == [3, 4]
    assert torch.equal(more.predictions["mean"][:3], few)
    assert torch.equal(
        more.history["mean"][:3, 0], train(replace(plan, epochs=3)).history["mean"][:, 0]
    )
    assert len(more.predictions["mean"].unique(dim=0)) == 7
    assert not torch.isin(train(replace(plan, seed=1)).predictions["mean"], few).any()


@pytest.mark.parametrize("engine", ["fused", "batched", "loop"])
@pytest.mark.parametrize("poison", [math.nan, 1e30])
def test_a_member_that_diverges_spoils_no_other(engine, poison):
    plan = plan_of(network(CASES["normal"][0]), simulator("real"), engine=engine, epochs=2)
    marked = Member(plan, 1, CPU).y[0].item()

    def poisoned(rng):
        x, y = plan.sample_data(rng)
        y[-1] = poison if np.float32(y[0]) == marked else y[-1]
        return x, y

    healthy, spoiled = train(plan), train(replace(plan, sample_data=poisoned))
    assert spoiled.diverged.tolist() == [False, True, False]
    assert torch.equal(spoiled.predictions["mean"], healthy.predictions["mean"][[0, 2]])
    with pytest.warns(RuntimeWarning, match=r"1 of 3 members diverged .*\(1,\)"):
        reference = em.reference.reference_distribution(
            plan.make_model, poisoned, INPUTS, members=3, epochs=1, engine=engine
        )
    assert (reference.diverged, len(reference.samples["mean"])) == ((1,), 2)


def test_only_one_shard_of_networks_is_alive():
    alive = Counter()

    class Counted(nn.Linear):
        def __init__(self):
            super().__init__(3, 1)
            alive["now"] += 1
            alive["most"] = max(alive["most"], alive["now"])

        def __del__(self):
            alive["now"] -= 1

        def __deepcopy__(self, memo):
            alive["now"] += 1
            return copy.copy(self)

    train(plan_of(normalised, simulator("real")))  # torch's lazy imports hold on to their caller
    train(plan_of(Counted, simulator("real", 5), loss=squared, members=200, epochs=1))
    assert alive["most"] <= 30


def test_the_orders_are_uniform_permutations():
    drawn = orders(7, range(24_000), 4)
    counts = Counter(map(tuple, drawn.tolist()))
    assert counts.keys() == set(itertools.permutations(range(4)))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-4
    assert torch.equal(orders(7, range(100, 103), 4), drawn[100:103])
