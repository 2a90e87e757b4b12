"""Reads a model and its objective as the description that the fused engine compiles."""

import itertools

import torch
from torch import Tensor

from ...kernels.llvm.network import Network
from ..members import Member
from ..plan import Plan
from . import activations
from .base import Unsupported, is_patched, split_head
from .objective import compiled_form
from .vetting import require_plain

_MOST_CLASSES = 32  # the loss is written out class by class
_MOST_WEIGHTS = 100_000  # beyond the cache, torch's matrix products are faster


def describe(member: Member, plan: Plan) -> tuple[Network, list[Tensor]]:
    """The network, and its weights and biases layer by layer."""
    if member.device.type != "cpu" or member.dtype != torch.float32:
        raise Unsupported("the fused engine runs in float32 on the CPU")
    require_plain(member, plan)
    if not (split := split_head(member.model)):
        raise Unsupported("the fused engine needs a Sequential ending in a head")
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
    if shapes != [x.shape for x in tensors]:
        raise Unsupported("the fused engine needs x of shape [N, features]")
    return Network(widths, between, compiled_form(head, plan.loss, member.y)[0]), tensors
