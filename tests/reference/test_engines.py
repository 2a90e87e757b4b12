"""The engines against separate runs of `torch.optim.Adam`, and what a member may depend on."""

import copy
import itertools
import math
import sys
import threading
import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.overrides import TorchFunctionMode

import evidential_math as em
from evidential_math.reference import Objective, Plan, train_ensembles
from evidential_math.reference.engines import batched
from evidential_math.reference.engines.base import Unsupported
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
            "triple": x + signal[:, None],
            "labels": (x[:, :2] > signal[:, None]).astype(int),
            "ignored": np.where(signal > 1, -100, signal > 0),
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
    "two normals": (lambda: em.nn.NormalHead(7, 2), "vector", Objective()),
    "two nigs": (lambda: em.nn.NormalInverseGammaHead(7, 2), "vector", Objective("outer", 0.01)),
    "gaussian": (lambda: em.nn.MultivariateNormalHead(7, 2), "vector", Objective()),
    "niw": (lambda: em.nn.NormalInverseWishartHead(7, 2), "vector", Objective("inner", 0.01)),
    "amini": (lambda: em.nn.NormalInverseGammaHead(7, 2), "vector", em.methods.Amini2020(0.1)),
    "sensoy": (
        lambda: em.nn.DirichletHead(7, 4),
        "classes",
        partial(em.methods.Sensoy2018(), epoch=3),
    ),
    "lp": (
        lambda: em.nn.DirichletHead(7, 4),
        "classes",
        em.methods.Tsiligkaridis2021(p=4, regularizer_weight=0.1, diagonal=True),
    ),
}


@pytest.mark.parametrize("engine", ["fused", "batched"])
@pytest.mark.parametrize("case", CASES)
def test_training_follows_separate_adam_runs(case, engine):
    head, kind, loss = CASES[case]
    plan = plan_of(network(head), simulator(kind), loss=loss, engine=engine, weight_decay=0.01)
    assert_follows_adam(plan, engine)


def test_the_fused_engine_sees_a_setting_change_between_records():
    def predictions(engine):
        method = em.methods.Amini2020(0.0)

        def read(q):
            method.regularizer_weight += 1
            return {"nu": q.nu}

        options = {"members": 1, "record_every": 2, "read": read, "engine": engine}
        return train(plan_of(network(CASES["nig"][0]), simulator("real"), loss=method, **options))

    fused, loop = (predictions(engine).history["nu"] for engine in ("fused", "loop"))
    torch.testing.assert_close(fused, loop, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("n", "batch"), [(1, 64), (17, 1), (300, 1000)])
def test_the_fused_engine_takes_any_batch(n, batch):
    make_model = network(CASES["normal"][0], nn.ReLU)
    assert_follows_adam(plan_of(make_model, simulator("real", n), batch_size=batch), "fused")


@pytest.mark.parametrize("engine", ["fused", "batched", "loop"])
def test_a_constant_rate_is_adams(engine):
    options = {"engine": engine, "schedule": "constant", "record_every": 4}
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


def per_batch(q, y):
    return em.outer_loss(q, y, entropy_weight=1 / len(y))


def ragged(rng):
    return simulator("real", int(rng.integers(50, 100)))(rng)


def squared(output, y):
    return (output[:, 0] - y).square()


OTHERS = {
    "batch norm": (normalised, "real", Objective(), "batched"),
    "gelu": (network(CASES["normal"][0], nn.GELU), "real", Objective(), "batched"),
    "own loss": (network(CASES["dirichlet"][0]), "classes", per_batch, "batched"),
    "tensor": (lambda: nn.Linear(3, 1), "real", squared, "batched"),
    "three": (lambda: em.nn.MultivariateNormalHead(3, 3), "triple", Objective(), "fused"),
    "two labels": (lambda: em.nn.BetaHead(3, 2), "labels", em.methods.Chen2025(), "fused"),
    "tied": (
        lambda: em.nn.NormalInverseWishartHead(3, 2, df_per_kappa=1),
        "vector",
        Objective("outer"),
        "batched",
    ),
    "of the batch": (network(CASES["nig"][0]), "real", em.methods.Oh2022(), "batched"),
    "summed": (
        network(CASES["nig"][0]),
        "real",
        partial(CASES["amini"][2], reduction="sum"),
        "batched",
    ),
    "ignored": (network(CASES["dirichlet"][0]), "ignored", em.methods.Chen2025(), "batched"),
    "hidden state": (Projected, "real", Objective(), "loop"),
    "branch": (lambda: Branching(3), "real", Objective(), "loop"),
}


@pytest.mark.parametrize("case", OTHERS)
def test_any_model_finds_an_engine(case):
    make_model, kind, loss, engine = OTHERS[case]
    assert_follows_adam(plan_of(make_model, simulator(kind), loss=loss, epochs=2), engine)


def after(calls, function):
    """Does nothing in its first calls, so that no trial step can reveal it."""
    counter = itertools.count()
    return lambda *arguments: function(*arguments) if next(counter) >= calls else None


def hook_the_accumulator(model):
    node = torch.autograd.graph.get_gradient_edge(model[0].weight).node
    node.register_prehook(after(2, lambda gradients: (0 * gradients[0],)))
    model[0].weight.node = node


def clear_gradient(weight):
    weight.grad.zero_()


def unregister(model):
    weight = model[0].weight.detach().requires_grad_()
    del model[0].weight
    model[0].weight = weight


def tie(model, share):
    model.insert(2, nn.Linear(19, 19)).insert(3, nn.Tanh())
    model.insert(2, nn.Linear(19, 19)).insert(3, nn.Tanh())
    model[4].weight = share(model[2].weight)


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Annealed(nn.Tanh):
    steps = 0

    def forward(self, x):
        self.steps += self.training
        return super().forward(x * (1 + self.steps // 3))


class Clipping(nn.Tanh):
    """Hooks its input with something that only the last, smaller batch of an epoch feels."""

    def forward(self, x):
        if x.requires_grad:
            x.register_hook(lambda gradient: gradient * (len(gradient) == 70))
        return super().forward(x)


class Clamping(nn.Linear):
    def forward(self, x):
        with torch.no_grad():
            self.weight.clamp_(-0.58, 0.58)  # the initial weights are within ±0.578
        return super().forward(x)


class Late(nn.Tanh):
    """Its members differ in a number that only the last batch of an epoch meets."""

    def __init__(self):
        super().__init__()
        self.gain = 1 + torch.rand(()).item()

    def forward(self, x):
        return super().forward(x if len(x) == 70 else self.gain * x)


class Halving(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is nn.functional.linear:
            return func(*(x.as_subclass(torch.Tensor) for x in args)) / 2
        return super().__torch_function__(func, types, args, kwargs)


def put(index, make):
    return lambda model: model.__setitem__(index, make())


CHANGES = {
    "tensor hook": ("loop", lambda m: m[0].weight.register_hook(lambda g: g * 0)),
    "late tensor hook": ("loop", lambda m: m[0].weight.register_hook(after(2, torch.neg))),
    "post-accumulate hook": (
        "loop",
        lambda m: m[0].weight.register_post_accumulate_grad_hook(clear_gradient),
    ),
    "accumulator hook": ("loop", hook_the_accumulator),
    "forward hook": ("loop", lambda m: m[0].register_forward_hook(lambda *a: 2 * a[2])),
    "forward pre-hook": ("loop", lambda m: m[4].register_forward_pre_hook(lambda _, x: 2 * x[0])),
    "backward hook": ("loop", lambda m: m[2].register_full_backward_hook(lambda *a: (-a[1][0],))),
    "backward pre-hook": (
        "loop",
        lambda m: m[2].register_full_backward_pre_hook(lambda _, g: (-g[0],)),
    ),
    "activation hook": ("loop", put(3, Clipping)),
    "replaced forward": ("loop", lambda m: setattr(m[1], "forward", torch.sin)),
    "replaced forward of all": (
        "loop",
        lambda m: setattr(m, "forward", nn.Sequential(*m[:3], m[4]).forward),
    ),
    "parametrisation": (
        "batched",
        lambda m: nn.utils.parametrize.register_parametrization(m[0], "weight", nn.Tanh()),
    ),
    "frozen": ("batched", lambda m: m[0].requires_grad_(False)),
    "unregistered weight": ("loop", unregister),
    "shared weight": ("batched", partial(tie, share=lambda weight: weight)),
    "shared memory": ("loop", partial(tie, share=lambda weight: nn.Parameter(weight.detach().T))),
    "subclass": ("batched", put(0, partial(Doubling, 3, 19))),
    "subclass of a weight": (
        "loop",
        lambda m: setattr(m[0], "weight", nn.Parameter(m[0].weight.detach().as_subclass(Halving))),
    ),
    "state": ("loop", put(3, Annealed)),
    "constraint": ("loop", put(0, partial(Clamping, 3, 19))),
    "own number": ("loop", put(3, Late)),
    "own link": (
        "loop",
        put(
            4, lambda: em.nn.NormalHead(7, predicts="scale" if torch.rand(()) < 0.5 else "variance")
        ),
    ),
    "lock": ("loop", lambda m: setattr(m[4], "lock", threading.Lock())),
}


@pytest.mark.parametrize("case", CHANGES)
def test_no_engine_ignores_a_change_to_the_model(case):
    engine, change = CHANGES[case]

    def make_model():
        model = network(CASES["normal"][0])()
        change(model)
        return model

    plan = plan_of(make_model, simulator("real"), epochs=3, members=4)
    assert_follows_adam(plan, engine)
    for refusing in ["fused", "batched"][: 1 + (engine == "loop")]:
        with pytest.raises(Unsupported):
            train(replace(plan, engine=refusing))


class Doubler(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        return 2 * result if func is torch.tanh else result


def double_tanh(module, inputs, output):
    return 2 * output if type(module) is nn.Tanh else None


def shrink_first_weight(optimizer, args, kwargs):
    optimizer.param_groups[0]["params"][0].detach().mul_(0.9)


def patched(kind):
    forward = kind.forward
    return mock.patch.object(kind, "forward", lambda self, x: forward(self, 2 * x))


SURROUNDINGS = {
    "module hook": ("loop", lambda: nn.modules.module.register_module_forward_hook(double_tanh)),
    "step pre-hook": ("loop", lambda: register_optimizer_step_pre_hook(shrink_first_weight)),
    "step post-hook": ("loop", lambda: register_optimizer_step_post_hook(shrink_first_weight)),
    "saved tensors": (
        "loop",
        lambda: torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x),
    ),
    "mode": ("loop", Doubler),
    "patched layer": ("batched", partial(patched, nn.Linear)),
    "patched container": ("batched", partial(patched, nn.Sequential)),
    "patched head": ("batched", partial(patched, em.nn.NormalHead)),
    "default device": ("fused", lambda: torch.device("cpu")),
}


@pytest.mark.parametrize("case", SURROUNDINGS)
def test_no_engine_ignores_what_acts_on_all_models(case):
    engine, surroundings = SURROUNDINGS[case]
    with surroundings():
        assert_follows_adam(plan_of(network(CASES["normal"][0]), simulator("real")), engine)


def test_autocast_is_honoured_and_sees_every_step():
    plan = plan_of(network(CASES["normal"][0]), simulator("real"))
    with torch.autocast("cpu", cache_enabled=False):
        expected = adam(plan, 0)["mean"]
    with torch.autocast("cpu"):
        assert torch.equal(train(plan).predictions["mean"][0], expected)
        assert torch.is_autocast_cache_enabled()


def test_what_workers_would_miss_keeps_the_training_here():
    plan = plan_of(network(CASES["normal"][0]), simulator("real"), members=1)
    with SURROUNDINGS["module hook"][1]():
        with pytest.warns(RuntimeWarning, match="in this process.*global hook"):
            found = train_ensembles({"": plan}, jobs=2)[""]
        torch.testing.assert_close(found.predictions["mean"][0], adam(plan, 0)["mean"])


def test_a_subclass_of_the_objective_is_called():
    class Tilted(Objective):
        def __call__(self, prediction, y):
            return super().__call__(prediction, y + y.mean())

    plan = plan_of(network(CASES["normal"][0]), simulator("real"), loss=Tilted())
    assert_follows_adam(plan, "batched")


def test_members_that_would_train_each_others_weights_are_refused():
    start = torch.zeros(19)

    def make_model(copied=False):
        model = network(CASES["normal"][0])()
        model[0].bias = nn.Parameter(start.clone() if copied else start)
        return model

    plan = plan_of(make_model, simulator("real"), engine="loop", epochs=1)
    with pytest.raises(ValueError, match="share memory: clone"):
        train(plan)
    assert_follows_adam(replace(plan, make_model=partial(make_model, True)), "loop")


@pytest.mark.parametrize(
    "change",
    [torch._neg_view, lambda x: torch._efficientzerotensor(x.shape, dtype=x.dtype)],
    ids=["negative view", "zero"],
)
@pytest.mark.parametrize("part", [0, 1])
def test_the_trainer_reads_no_data_whose_memory_is_not_their_values(change, part):
    def sample_data(rng):
        data = [torch.from_numpy(x).float() for x in simulator("real")(rng)]
        data[part] = change(data[part])
        return data

    assert_follows_adam(plan_of(network(CASES["normal"][0]), sample_data, epochs=2), "loop")


def test_freed_data_and_weights_are_refused():
    model, x, y = network(CASES["normal"][0])(), torch.randn(9, 3), torch.randn(9)
    for freed, name in (y, "the data"), (x, "the data"), (model[2].bias, "the model's 2.bias"):
        freed.untyped_storage().resize_(4)
        with pytest.raises(ValueError, match=f"{name} needs .* freed or resized"):
            train(plan_of(lambda: model, lambda _: (x, y), members=1))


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


class Reads(TorchFunctionMode):
    """Warns where Python reads a value, as CUDA's debug mode does."""

    def __init__(self, warning):
        super().__init__()
        self._warning = warning

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if self._warning and func in (torch.Tensor.__bool__, torch.Tensor.item):
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return func(*args, **kwargs or {})


class Graphs:
    """Stands in for `torch.cuda`. A graph keeps the call that it captured, and replays it."""

    def __init__(self, failure=None):
        self.capturing, self.replays, self._failure = None, 0, failure
        self.cuda = mock.MagicMock(CUDAGraph=self._graph, graph=mock.Mock(wraps=self._capture))
        self.cuda.set_sync_debug_mode = partial(setattr, self, "mode")
        self.mode = self.cuda.get_sync_debug_mode.return_value = 0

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
                with mock.patch("torch.cuda", cuda), Reads(self.mode == "warn"):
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


@pytest.mark.parametrize("validated", [True, False])
def test_a_model_that_waits_for_the_device_is_found_before_any_capture(validated):
    class Gaussian(nn.Linear):
        def forward(self, x):
            mean, log_scale = super().forward(x).unbind(-1)
            return torch.distributions.Normal(mean, log_scale.exp(), validate_args=validated)

    plan, graphs = replace(long_plan(), make_model=lambda: Gaussian(3, 2)), Graphs()
    with pytest.warns(RuntimeWarning, match="validate_args=False") if validated else nullcontext():
        assert torch.equal(train_batched(plan, graphs), train_batched(plan))
    assert (graphs.cuda.graph.called, graphs.mode) == (not validated, 0)


def test_steps_that_cannot_be_captured_run_without_a_graph():
    graphs = Graphs(RuntimeError("Cannot copy between CPU and CUDA tensors"))
    with pytest.warns(RuntimeWarning, match="without CUDA graphs.*Cannot copy") as caught:
        assert torch.equal(train_batched(long_plan(), graphs), train_batched(long_plan()))
    assert (len(caught), graphs.replays) == (1, 0)


def dropping():
    return nn.Sequential(nn.Linear(3, 7), nn.Dropout(0.5), em.nn.NormalHead(7))


@pytest.mark.parametrize("make_model", [network(CASES["normal"][0]), dropping])
def test_a_member_depends_only_on_the_seed_and_its_index(make_model):
    # At a constant rate, a shorter run is the start of a longer one.
    plan = plan_of(make_model, simulator("real"), epochs=4, schedule="constant")
    before = torch.get_rng_state()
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
            plan.make_model,
            poisoned,
            INPUTS,
            members=3,
            epochs=1,
            learning_rate=0.01,
            engine=engine,
        )
    assert (reference.diverged, len(reference.samples["mean"])) == ((1,), 2)


def test_a_profiler_that_keeps_frames_does_not_change_the_engine():
    """Dask's workers have one. A finished frame keeps its variables, which must not seem hooks."""
    plan = plan_of(network(lambda: em.nn.NormalHead(7)), simulator("real"), epochs=1)
    frames, before = [], sys.getprofile()
    assert train(plan).engines == ("fused",)
    sys.setprofile(lambda frame, *_: frames.append(frame))
    try:
        engines = train(plan).engines
    finally:
        sys.setprofile(before)
    assert engines == ("fused",)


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
