"""The shared part of the families whose closed forms run as fused kernels."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from .. import _checks
from .._devices import convertible, placed, wide, widest
from .._memory import require_dense
from .._torch_internals import is_transformed
from ..kernels.cache import Caller
from ..kernels.evaluate import (
    Input,
    Term,
    Terms,
    Weight,
    evaluate,
    evaluate_sum,
    runs_as_machine_code,
)
from ..special.formula import Adapter, Formula
from ..special.links import Link
from .base import Base, Family, Position
from .divergence import register_with_twin
from .scalar import double


def as_parameters(*values: Any, half: bool = False) -> list[Tensor]:
    """Numbers, arrays and tensors as tensors of one dtype, at least float32, on one device.

    With ``half``, tensors of one shape stay in half precision if a kernel can read them so.
    """
    kinds = [isinstance(v, Tensor) and (v.dtype, v.device) for v in values]
    if kinds[0] and kinds[1:] == kinds[:-1]:
        usual = kinds[0][0] in (torch.float32, torch.float64)
        if usual or (half and may_stay_half(*values)):
            require_dense("a parameter", *values)
            return list(values)
    values = tuple([convertible(v, "a parameter") for v in values])
    tensors = [torch.as_tensor(v) for v in values if hasattr(v, "dtype")]
    # As in torch, a scalar tensor follows the others.
    leading = [x for x in tensors if x.dim() > 0] or tensors
    if any(x.is_complex() for x in tensors):
        raise TypeError("parameters must be real, got a complex dtype")
    dtypes = [x.dtype for x in leading if x.is_floating_point()]
    dtypes = dtypes or [x.dtype for x in tensors if x.is_floating_point()]
    double = torch.float64 in (dtypes or [torch.get_default_dtype()])
    devices = [x.device for x in tensors if x.dim() > 0 or not x.is_cpu]
    if any(device != devices[0] for device in devices):
        raise ValueError(f"parameters must be on one device, got {[str(d) for d in devices]}")
    device = devices[0] if devices else tensors[0].device if tensors else torch.empty(0).device
    dtype = widest(device) if double else torch.float32
    return [placed(v, device, dtype) for v in values]


def may_stay_half(first: Tensor, *others: Tensor) -> bool:
    if first.dtype not in (torch.float16, torch.bfloat16):
        return False
    return runs_as_machine_code([first, *others]) and all(x.shape == first.shape for x in others)


def broadcast(shapes: dict[str, Sequence[int]]) -> torch.Size:
    """The common shape, or an error that names each argument with its shape."""
    try:
        return torch.broadcast_shapes(*shapes.values())
    except RuntimeError:
        listed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
        raise ValueError(f"shapes do not broadcast: {listed}") from None


def replaced(x: Tensor, kept: Tensor, other: float = 2.0) -> Tensor:
    """A parameter, with another value in the elements of the batch that are not kept."""
    return torch.where(kept.reshape(kept.shape + (1,) * (x.dim() - kept.dim())), x, other)


def stretched(x: Input, factor: Tensor, power: int = 1) -> Input:
    """x·|factor|^power for a positive parameter, which no saturation takes out of range."""
    raw = wide(x.raw)
    if x.link == "identity":
        return Input((raw * factor.abs() ** power).to(x.raw.dtype), "identity")
    log = Input(raw, x.link).positive().log() + power * factor.abs().log()
    return Input(log.to(x.raw.dtype), "exp")


class ClosedFormFamily(Family):
    """Holds each parameter as a head produced it, and evaluates a module of formulas on them."""

    has_rsample = True
    _elementwise = True
    arg_constraints: dict[str, constraints.Constraint]
    _formulas: ModuleType
    _parameter_dims: ClassVar[int] = 0  # trailing axes of a parameter that are not batch axes
    _adapter: ClassVar[Adapter | None] = None  # makes `_operands` inside a loss's kernel
    _held: tuple[Input, ...]  # in the order of `arg_constraints`, and perhaps in half precision
    # How many outputs z a `NaturalPosteriorHead` gives `_natural_posterior`; None is one a class.
    _natural_size: ClassVar[int | None] = 1
    _renamed: ClassVar = {"_inputs": "_held"}  # attributes as an earlier release saved them

    def __init__(self, *parameters: Any, validate_args: bool | None) -> None:
        tensors = as_parameters(*parameters, half=True)
        pairs = zip(tensors, self.arg_constraints.values(), strict=True)
        inputs = [
            Input(x, None if domain is constraints.real else "identity") for x, domain in pairs
        ]
        # The default is our own, because `torch.compile` switches torch's off for good.
        self._hold(inputs, validate_args is None or validate_args)
        if self._validate_args:
            with _checks.together(inputs[0].raw):
                for name, (x, link) in zip(self.arg_constraints, inputs, strict=True):
                    (_checks.require_positive if link else _checks.require_finite)(name, x)

    @classmethod
    def _from_inputs(cls, inputs: Sequence[Input], validate_args: bool = False) -> Self:
        """A member from parameters in a head's terms, of one dtype; they are not checked."""
        new = object.__new__(cls)
        new._hold(inputs, validate_args)
        return new

    @classmethod
    def _adopt(cls, twin: Distribution) -> Self:
        """This family's member with the parameters of its counterpart in torch."""
        if isinstance(twin, cls):
            return twin
        return cls(*[getattr(twin, name) for name in cls.arg_constraints], validate_args=False)

    @classmethod
    def _register_kl(cls, *twins: type[Distribution]) -> None:
        """Use our formula between two members, and between one and its counterpart in torch."""
        for twin in cls, *twins:
            register_with_twin(cls, twin, lambda p, q: cls._adopt(p)._kl(cls._adopt(q)))

    def _hold(self, inputs: Sequence[Input], validate_args: bool) -> None:
        shape = inputs[0].raw.shape
        if len(inputs) > 1 and [x for x in inputs[1:] if x.raw.shape != shape]:
            pairs = zip(self.arg_constraints, inputs, strict=True)
            shape = broadcast({name: x.raw.shape for name, x in pairs})
            inputs = [Input(x.raw.expand(shape), x.link) for x in inputs]
        self._held = tuple(inputs)
        # What `Distribution.__init__` sets. A small call would feel that method's own cost.
        self._batch_shape = shape[: -self._parameter_dims] if self._parameter_dims else shape
        self._event_shape = self._event(shape)
        self._validate_args = validate_args

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({self._renamed.get(name, name): x for name, x in state.items()})

    @property
    def _inputs(self) -> tuple[Input, ...]:
        """The parameters, in at least float32. Only a loss does without that copy."""
        held = self._held
        if held[0].raw.itemsize > 2:
            return held
        if torch.compiler.is_compiling() or is_transformed([held[0].raw]):
            return tuple([Input(x.raw.float(), x.link) for x in held])
        # It is kept, so that the parts of a gradient add up before they are rounded.
        with torch.inference_mode(False), torch.enable_grad():
            self._held = tuple([Input(x.raw.float(), x.link) for x in held])
        return self._held

    def _event(self, shape: torch.Size) -> torch.Size:
        """The shape of θ, from that of a parameter."""
        return torch.Size()

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = type(self).__new__(type(self)) if _instance is None else _instance
        shape = (*batch_shape, *self._like().shape[len(self.batch_shape) :])
        new._hold([Input(x.raw.expand(shape), x.link) for x in self._inputs], self._validate_args)
        return new

    def __repr__(self) -> str:
        values = ((name, getattr(self, name)) for name in self.arg_constraints)
        listed = ", ".join(f"{name}: {x if x.numel() == 1 else x.shape}" for name, x in values)
        return f"{type(self).__name__}({listed})"

    def entropy(self) -> Tensor:
        """The differential entropy of θ, in nats; negative once q is concentrated.

        It grows as the reciprocal of a small shape parameter. Where that overflows, as it does in
        float32 for a raw output below −88, the result is infinite or nan.
        """
        return evaluate(self._formulas.entropy, self._operands())

    def expected_log_likelihood(self, y: Tensor) -> Tensor:
        """E ln p(y | θ), in nats. y broadcasts with the batch shape."""
        return -self._loss("outer", "nll", self._observed(y))

    def _like(self) -> Tensor:
        return self._inputs[0].raw

    def _as_held(self) -> Tensor:
        return self._held[0].raw

    def _operands(self) -> tuple[Input, ...]:
        """The parameters as the formulas take them."""
        return self._inputs

    def _formula(self, name: str, y: Tensor) -> Formula:
        return getattr(self._formulas, name)

    def _loss(
        self,
        position: Position,
        base: Base,
        y: Tensor,
        entropy_weight: float | Tensor | None = None,
        weight: Weight = None,
        total: bool = False,
    ) -> Tensor:
        return self._summed(self._terms(position, base, y, entropy_weight), y, weight, total)

    def _terms(
        self, position: Position, base: Base, y: Tensor, entropy_weight: float | Tensor | None
    ) -> Terms:
        loss = Term(self._formula(f"{position}_{base}", y))
        if entropy_weight is None:
            return [(1, loss)]
        return [(1, loss), (-entropy_weight, Term(self._formulas.entropy))]

    def _summed(
        self,
        terms: Terms,
        y: Tensor,
        weight: Weight = None,
        total: bool = False,
        caller: Caller | None = None,
    ) -> Tensor:
        """`evaluate_sum` of formulas of the parameters and y."""
        shared, adapter = self._kernel_inputs(y, half=total)
        return evaluate_sum(terms, shared, weight, total, adapter, caller)

    def _total(self, term: Term, weight: float) -> Tensor:
        """The weighted sum, over the batch, of a formula of the parameters alone."""
        return evaluate_sum([(1, term)], self._held, weight, True, self._adapter)

    def _summed_with(
        self, others: Sequence[Self], terms: Terms, y: Tensor, weight: Weight, total: bool
    ) -> Tensor:
        """`_summed`, for formulas that take the parameters of other members after its own."""
        parameters = [x for q in (self, *others) for x in q._operands()]
        return evaluate_sum(terms, [*parameters, Input(y)], weight, total)

    def _kernel_inputs(self, y: Tensor, half: bool = False) -> tuple[list[Input], Adapter | None]:
        return [*(self._held if half else self._inputs), Input(y)], self._adapter

    def _harmless(self, kept: Tensor) -> Self:
        inputs = [Input(replaced(x.raw, kept), x.link) for x in self._inputs]
        return self._from_inputs(inputs, self._validate_args)

    def _kl(self, other: Self) -> Tensor:
        self._check_pair(other)
        return evaluate(self._formulas.kl, (*self._operands(), *other._operands()))

    def _kl_term(self, other: Self) -> Term | Tensor:
        """KL(self ‖ other), left to the kernel of a sum if it can be."""
        return Term(self._formulas.kl, other._operands()) if self._elementwise else self._kl(other)

    def _doubled(self) -> Self:
        """In float64, so that the parts of a gradient add up before they are rounded."""
        return self._from_inputs([Input(double(x.raw), x.link) for x in self._inputs])

    def _check_pair(self, other: Self) -> None:
        if self.event_shape != other.event_shape:
            shapes = f"{list(self.event_shape)} and {list(other.event_shape)}"
            raise ValueError(f"the distributions' event shapes must be equal, got {shapes}")
        if self.batch_shape != other.batch_shape:
            broadcast({"p": self.batch_shape, "q": other.batch_shape})

    def _check_shape(self, name: str, x: Tensor, event: torch.Size, skip: int = 0) -> None:
        """Require x to be ``skip`` free axes, a batch shape that fits ours, and ``event``."""
        batch = x.dim() - len(event)
        if batch < skip or x.shape[batch:] != event:
            expected = ", ".join(["n"] * skip + ["...", *map(str, event)])
            raise ValueError(f"{name} must have shape [{expected}], got {list(x.shape)}")
        if x.shape[skip:batch] != self.batch_shape:
            broadcast({f"{name}'s batch": x.shape[skip:batch], "q's batch": self.batch_shape})

    def _observed(self, y: Any, name: str = "y", skip: int = 0) -> Tensor:
        """Observations, checked and encoded, for a method that broadcasts."""
        y = self._as_target(y)
        self._check_shape(name, y, self._event_of(y), skip)
        if self._validate_args:
            self._check_target(y, name)
        return self._encode(y)

    def _units(self, scale: Any, shift: Any) -> list[Tensor]:
        """The s and m of a map y → sy + m, checked, and in the widest dtype."""
        device = self._like().device
        s, m = (placed(x, device, widest(device)) for x in (scale, shift))
        batch = self.batch_shape + self.observation_shape
        shape = broadcast({"scale": s.shape, "shift": m.shape, "the targets": batch})
        if shape[len(shape) - len(self.observation_shape) :] != self.observation_shape:
            shapes = f"{list(s.shape)} and {list(m.shape)}"
            raise ValueError(f"scale and shift must fit targets {list(batch)}, got {shapes}")
        if self._validate_args:
            with _checks.together(s):
                _checks.require("scale", s, s.isfinite() & (s != 0), "finite and not 0")
                _checks.require_finite("shift", m)
        return [s, m]

    def _point(self, value: Any) -> Tensor:
        """A value of θ, checked."""
        theta = self._as_target(value)
        theta = theta if theta.is_floating_point() else theta.to(self._like().dtype)
        self._check_shape("value", theta, self.event_shape)
        if self._validate_args:
            support = self.support
            assert support is not None
            _checks.require("value", theta, support.check(theta), f"in the support, {support}")
        return theta

    def _updated(self, observations: Tensor) -> Self:
        """The posterior, for observations that have a parameter's shape after axis 0."""
        if observations.shape[0] == 0:
            return self
        working = widest(observations.device)
        double = torch.float64 in (observations.dtype, self._like().dtype)
        parameters = [Input(x.raw.to(working), x.link).value()[..., None] for x in self._operands()]
        updated = self._formulas.posterior(*parameters, observations.to(working).movedim(0, -1))
        rounded = [x.squeeze(-1).to(torch.float64 if double else torch.float32) for x in updated]
        return self._from_operands(rounded)

    def _from_operands(self, values: Sequence[Tensor], link: Link = "identity") -> Self:
        pairs = zip(values, self._inputs, strict=True)
        inputs = [Input(x, held.link and link) for x, held in pairs]
        return self._from_inputs(inputs, self._validate_args)
