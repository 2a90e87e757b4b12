"""A channels-first head is read where it lies, and gets its gradient in the same layout."""

from functools import partial
from itertools import product

import pytest
import torch
from evidential_math.experiments.benchmarks.clocks import peak_bytes
from torch.testing import assert_close

import evidential_math as em
from evidential_math.kernels import columns

HEADS = {
    "nig": (em.nn.NormalInverseGammaHead(None, dim=1), em.methods.Amini2020()),
    "dirichlet": (em.nn.DirichletHead(None, 11, dim=1), partial(em.outer_loss, entropy_weight=0.1)),
    "three labels": (em.nn.BetaHead(None, outputs=3, dim=1), em.inner_loss),
    "niw": (em.nn.NormalInverseWishartHead(None, 2, dim=1), em.inner_loss),
}
LAYOUTS = {
    "contiguous": lambda z: z,
    "channels last": lambda z: z.contiguous(memory_format=torch.channels_last),
    "transposed": lambda z: z.mT.contiguous().mT,
    "channels outermost": lambda z: z.transpose(0, 1).contiguous().transpose(0, 1),
    "some channels": lambda z: torch.cat([z, z], 1)[:, 1 : 1 + z.shape[1]],
    "cropped": lambda z: torch.cat([z, z], 3)[..., 1 : 1 + z.shape[3]],
    "every other pixel": lambda z: z.repeat_interleave(2, 3)[..., ::2],
    "one image for all": lambda z: z[:1].expand(z.shape),
}


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(columns, "WORTHWHILE", 1)


def draw(name, images, *size):
    head = HEADS[name][0]
    z = torch.randn(images, head.raw_features, *size)
    q = head(z)
    if name in ("nig", "niw"):
        return z, torch.randn(q.batch_shape + q.observation_shape)
    return z, torch.randint(q._classes, q.batch_shape)


def results(name, z, y, factor=1.0, **options):
    (head, loss), z = HEADS[name], z.detach().requires_grad_()
    value = loss(head(z), y, **options)
    upstream = factor * torch.arange(1.0, 1 + value.numel()).view(value.shape) ** 0.1
    return value.detach(), torch.autograd.grad(value, z, upstream)[0]


def compare(name, z, y, **options):
    found = results(name, z, y, 3.0, **options)
    with em.kernels.use_backend("torch"):
        assert_close(found, results(name, z, y, 3.0, **options), rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize(("name", "reduction"), [*product(HEADS, ["sum"]), ("nig", "none")])
def test_every_layout_gives_the_plain_result(backend, name, reduction):
    z, y = draw(name, 3, 5, 19)
    for arrange in LAYOUTS.values():
        compare(name, arrange(z), y, reduction=reduction)
    compare(name, z, y.transpose(0, 2).contiguous().transpose(0, 2), reduction=reduction)


@pytest.mark.parametrize("name", ["nig", "dirichlet"])
def test_planes_of_any_size(name):
    """They end inside a vector and inside a thread's chunk, and the last saturates its head."""
    sizes = (0, 4, 4), (2, 0, 4), (1, 1, 1), (5, 1, 1), (1, 17, 1), (2, 16), (3, 2, 3, 4), (700, 31)
    for size in *sizes, (2, 131, 129):
        z, y = draw(name, *size)
        compare(name, z, y, reduction="sum")
    z[-1, -1, -1, -1] = -30
    compare(name, z.double(), y, reduction="sum")


def test_weights_and_other_targets(backend):
    z, y = draw("dirichlet", 3, 5, 7)
    soft = torch.rand(3, 11, 5, 7).softmax(1).movedim(1, -1)
    for targets in y.where(y != 2, -100), soft, soft.contiguous():
        compare("dirichlet", z, targets)
    compare("dirichlet", z, y, reduction="none")
    for shape in (3, 1, 1), (1, 5, 1), (1, 1, 7), (3, 5, 7):
        compare("dirichlet", z, y, sample_weight=torch.rand(shape), mask=torch.rand(shape) < 0.8)


def test_a_weight_a_target_and_a_scalar_get_their_gradients(backend):
    inputs = *draw("nig", 3, 5, 7), torch.rand(3, 1, 7), torch.tensor(0.1)
    z, y, weight, strength = (x.requires_grad_() for x in inputs)

    def gradients():
        loss = em.outer_loss(HEADS["nig"][0](z), y, sample_weight=weight, entropy_weight=strength)
        return [torch.autograd.grad(2 * loss, inputs, retain_graph=True) for _ in range(2)]

    found = gradients()
    with em.kernels.use_backend("torch"):
        assert_close(found, gradients(), rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("factor", [1.0, 3e4])
@pytest.mark.parametrize("name", ["nig", "dirichlet"])
def test_half_precision_is_rounded_once(name, factor):
    z, y = draw(name, 3, 5, 7)
    value, gradient = results(name, z.half().float(), y, factor)
    assert_close(results(name, z.half(), y, factor), (value, gradient.half()), rtol=0, atol=0)


@pytest.mark.parametrize("images", [1, 4])
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *product(["nig", "dirichlet"], ["contiguous", "channels last", "transposed"]),
        ("three labels", "contiguous"),
    ],
)
def test_nothing_is_allocated_but_the_gradient_in_the_network_s_layout(name, layout, images):
    z, y = draw(name, images, 64, 48)
    z = LAYOUTS[layout](z)
    # The targets lie as a parameter does.
    like = HEADS[name][0](z)._as_held()
    y = torch.empty_like(like[..., 0] if name == "dirichlet" else like, dtype=y.dtype).copy_(y)
    assert results(name, z, y)[1][0].stride() == z[0].stride()
    assert z.nbytes <= peak_bytes(lambda: results(name, z, y), z.device) < 1.1 * z.nbytes


@pytest.mark.parametrize("name", ["nig", "dirichlet"])
def test_variances_are_contiguous_and_nothing_else_is_allocated(name):
    z, _ = draw(name, 3, 64, 48)
    q = HEADS[name][0](z)
    found = q.variance_decomposition()
    assert all(x.is_contiguous() for x in found)
    assert peak_bytes(q.variance_decomposition, z.device) == 3 * found.total.nbytes
    with em.kernels.use_backend("torch"):
        assert_close(found, q.variance_decomposition())


@pytest.mark.parametrize("name", ["nig", "three labels"])
def test_transforms_see_the_same_head(name):
    (head, loss), (z, y) = HEADS[name], draw(name, 3, 5, 7)

    def total(z, y):
        return loss(head(z), y, reduction="sum")

    expected = results(name, z, y, reduction="sum")[1]
    assert_close(torch.func.grad(total)(z, y), expected)
    assert_close(torch.vmap(torch.func.grad(total))(z[:, None], y[:, None])[:, 0], expected)
    compiled = torch.compile(total, backend="aot_eager", fullgraph=True)
    assert_close(torch.autograd.grad(compiled(z.requires_grad_(), y), z)[0], expected)
