"""Reads a model and its objective as the description that the fused engine compiles."""

import itertools

import torch
from torch import Tensor, distributions

from ...families.classes import formulas
from ...families.closed_form import ClosedFormFamily
from ...kernels.evaluate import Input
from ...kernels.llvm.network import Network
from ...kernels.program import Program, Summand
from ...nn import Head, likelihoods
from ..members import Member
from ..plan import Objective, Plan
from . import activations
from .base import Unsupported, is_patched, split_head
from .vetting import require_plain

_MOST_CLASSES = 32  # the loss is written out class by class
_MOST_WEIGHTS = 100_000  # beyond the cache, torch's matrix products are faster


def describe(member: Member, plan: Plan) -> tuple[Network, list[Tensor]]:
    """The network, and its weights and biases layer by layer."""
    if member.device.type != "cpu" or member.dtype != torch.float32:
        raise Unsupported("the fused engine runs in float32 on the CPU")
    require_plain(member, plan)
    if type(plan.loss) is not Objective or not (split := split_head(member.model)):
        raise Unsupported("the fused engine needs an Objective, and a Sequential ending in a head")
    layers, head = list(split[0]), split[1]
    linear = [x for x in layers[::2] if type(x) is torch.nn.Linear and x.bias is not None]
    between = tuple(f for f in map(activations.formula_of, layers[1::2]) if f)
    if not len(linear) == len(between) + 1 == (len(layers) + 1) / 2 or any(map(is_patched, layers)):
        raise Unsupported(
            "the fused engine needs linear layers with softplus, ReLU or tanh between"
        )
    tensors: list[Tensor] = [x for layer in linear for x in (layer.weight, layer.bias)]
    trained = [x for x in member.model.parameters() if x.requires_grad]
    if sorted(map(id, tensors)) != sorted(map(id, trained)):
        raise Unsupported("the fused engine trains no frozen or shared weights")
    if sum(x.numel() for x in tensors) > _MOST_WEIGHTS or head.raw_features > _MOST_CLASSES:
        raise Unsupported("the network is too large for the fused engine")

    # The machine code reads memory by these sizes, so each is compared with what it meets.
    widths = (*member.x.shape[1:], *(layer.weight.shape[0] for layer in linear))
    shapes = [s for m, n in itertools.pairwise(widths) for s in ((n, m), (n,))]
    if shapes != [x.shape for x in tensors] or member.y.dim() != 1:
        raise Unsupported("the fused engine needs x of shape [N, features] and y of shape [N]")
    return Network(widths, between, *_loss(head, plan.loss, member.y)), tensors


def _loss(
    head: Head, objective: Objective, y: Tensor
) -> tuple[Program, tuple[tuple[int, ...], ...]]:
    # With its own index for each raw output, the prediction shows where each one goes.
    prediction = head(torch.arange(head.raw_features, dtype=torch.float32, device="cpu"))
    entropy, inputs = None, tuple[Input, ...]()
    if isinstance(prediction, distributions.Categorical):  # the softmax is a Dirichlet's mean
        formula, inputs = formulas.inner_nll, (Input(torch.arange(head.raw_features), "exp"),)
    elif isinstance(prediction, distributions.Bernoulli):
        formula, inputs = formulas.inner_nll, (Input(torch.tensor([-1, 0]), "exp"),)
    elif isinstance(prediction, likelihoods.Normal | likelihoods.Poisson):
        formula, inputs = prediction._nll, prediction._inputs
    elif isinstance(prediction, ClosedFormFamily) and not prediction.observation_shape:
        formula = prediction._formula(f"{objective.kind}_nll", y.long())
        inputs = prediction._operands()
        entropy = prediction._formulas.entropy if objective.entropy_weight else None
    if not inputs or (formula.per_class and not (y == y.long()).all()):
        raise Unsupported("the fused engine needs one label, count or real target for each example")
    outputs = tuple(tuple(x.raw.long().flatten().tolist()) for x in inputs)
    links = *(x.link for x in inputs), None
    if entropy is None:
        return Program((Summand(formula),), links), outputs
    return Program((Summand(formula), Summand(entropy, scaled=True)), (*links, None)), outputs
