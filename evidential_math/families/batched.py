"""Lets a distribution be indexed, moved, joined and traced as a tensor is.

`_Parts` takes one apart into the tensors among its attributes and an outline of all the rest, and
`_assemble` puts it together again. Neither calls a constructor or computes a parameter, so a head's
raw outputs stay as they are, and a user's subclass needs no code of its own.
"""

import dataclasses
import functools
import itertools
import json
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, constraints
from torch.distributions.utils import lazy_property

from .. import _checks
from .._devices import widest
from .._torch_internals import constant_when_compiled, register_pytree, show_tensors_to_ddp
from ..special.scaled import Scaled

# The objects whose attributes are searched for tensors, besides dataclasses.
_SEARCHED = Distribution, Transform, constraints.Constraint, Scaled, SimpleNamespace
_CLASSES: dict[str, type] = {}  # those that are registered, by name

# A row (path, kind, detail) for each value, with a container before its contents. It holds no
# batch shape, so that one outline serves batches of any size.
Outline = tuple[tuple[str, str, Any], ...]


class Batched(Distribution):
    """A distribution that is a pytree, with a tensor's methods for its batch axes.

    It has no length and is not iterable, so nothing mistakes it for a list of distributions.
    """

    #: Attributes that all members of a batch share, even if their shape starts like the batch's.
    shared_attributes: ClassVar[tuple[str, ...]] = ()
    #: Attributes that `to` leaves in float64.
    float64_attributes: ClassVar[tuple[str, ...]] = ()

    __iter__: ClassVar[Any] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass keeps what it has from a mixin that comes later in its bases.
        for name in "__getitem__", "__iter__", "reshape", "detach", "to", "cpu":
            owners = [base for base in cls.__mro__ if name in vars(base)]
            if owners[0] is Batched and len(owners) > 1:
                setattr(cls, name, vars(owners[1])[name])
        if cls.__iter__ is None and cls.__getitem__ is not Batched.__getitem__:
            cls.__iter__ = _items
        if cls.__module__.startswith("evidential_math."):
            _register(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # torch refuses a second registration, so a user's class waits for its first member. Its
        # author can then still register it in a way of their own.
        _register(cls)
        return super().__new__(cls)

    def __getitem__(self, index: Any) -> Self:
        """The members at an index into the batch axes: anything that a tensor takes."""
        index = index if isinstance(index, tuple) else (index,)
        if not any(item is Ellipsis for item in index):
            index = (*index, Ellipsis)
        axes = len(self.batch_shape)
        try:
            return _over_batch([self], lambda x: x[(*index, *[slice(None)] * (x.dim() - axes))])
        except IndexError as error:
            shape = list(self.batch_shape)
            raise IndexError(f"the index does not fit the batch shape {shape}: {error}") from None

    def reshape(self, *shape: Any) -> Self:
        """The same members in another batch shape, in which one size may be −1."""
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        batch = torch.empty(self.batch_shape, device="meta").reshape(sizes).shape
        axes = len(self.batch_shape)
        return _over_batch([self], lambda x: x.reshape((*batch, *x.shape[axes:])))

    def detach(self) -> Self:
        """The same distribution, cut off from the autograd graph."""
        parts = _Parts(self, expand=False)
        return _assemble([leaf.tensor.detach() for leaf in parts.leaves], parts.outline)

    def to(self, *args: Any, non_blocking: bool = False, copy: bool = False, **kwargs: Any) -> Self:
        """On another device or in another dtype, which are given as for `torch.Tensor.to`.

        Half precision becomes float32. Integers keep their dtype, and so does what is in float64
        on purpose: `float64_attributes`, and any float64 tensor of a float32 distribution.
        """
        return _moved(self, args, kwargs, non_blocking=non_blocking, copy=copy)

    def cpu(self) -> Self:
        """The same distribution, on the CPU."""
        return _moved(self, ("cpu",), {})

    def _joinable(self, others: Sequence[Self]) -> Self:
        """In a form that all of these can take, if a family holds its parameters in several."""
        return self

    @property
    def _pytree_leaves(self) -> list[Any]:
        return _flatten(self)[0]


B = TypeVar("B", bound=Distribution)


def cat(distributions: Iterable[B], dim: int = 0) -> B:
    """Join distributions along an existing batch axis, as `torch.cat` joins tensors.

    They must be made alike: by heads with the same options, or all by the constructor.

    >>> import evidential_math as em
    >>> head = em.nn.DirichletHead(16, classes=3)
    >>> em.cat([head(torch.randn(8, 16)), head(torch.randn(2, 16))])
    Dirichlet(concentration: torch.Size([10, 3]))
    """
    members = _members(distributions)
    axis = _axis(dim, len(members[0].batch_shape))
    _require_one_shape(members, but=axis)
    return _over_batch(members, lambda *tensors: torch.cat(tensors, axis))


def stack(distributions: Iterable[B], dim: int = 0) -> B:
    """Join distributions that are made alike along a new batch axis, as `torch.stack` does.

    >>> import evidential_math as em
    >>> em.stack([em.Beta(1.0, 3.0), em.Beta(2.0, 2.0)]).mean
    tensor([0.2500, 0.5000])
    """
    members = _members(distributions)
    axis = _axis(dim, len(members[0].batch_shape) + 1)
    _require_one_shape(members)
    return _over_batch(members, lambda *tensors: torch.stack(tensors, axis))


def _items(q: Any) -> Iterator[Any]:
    """Python's own iteration over a class that defines ``__getitem__`` and no ``__iter__``."""
    for i in itertools.count():
        try:
            yield q[i]
        except IndexError:
            return


def _members(distributions: Iterable[B]) -> list[B]:
    if isinstance(distributions, Distribution):
        raise TypeError(f"expected a list of distributions, got a {type(distributions).__name__}")
    members = list(distributions)
    if not members:
        raise ValueError("expected at least one distribution")
    if not all(isinstance(q, Batched) and type(q) is type(members[0]) for q in members):
        names = sorted({type(q).__name__ for q in members})
        raise TypeError(f"expected members of one family, or outputs of one head, got {names}")
    return [q._joinable(members) for q in members]  # type: ignore[attr-defined]


def _axis(dim: int, axes: int) -> int:
    if not -axes <= dim < axes:
        raise IndexError(f"dim {dim} is out of range for {axes} batch axes")
    return dim % axes


def _require_one_shape(members: Sequence[Distribution], but: int | None = None) -> None:
    shapes = [list(q.batch_shape) for q in members]
    others = [[n if i != but else None for i, n in enumerate(shape)] for shape in shapes]
    if any(shape != others[0] for shape in others):
        exception = "" if but is None else f" except on axis {but}"
        raise ValueError(f"the batch shapes must be equal{exception}, got {shapes}")


def _over_batch(members: Sequence[B], function: Callable[..., Tensor]) -> B:
    """One distribution, from a function of the members' tensors that start with the batch axes."""
    parts = [_Parts(q) for q in members]
    if len(parts) > 1:
        # A lazy property that only some members have computed is left for the result to compute.
        uneven = {path for x in parts for path in x.lazy if any(path not in y.lazy for y in parts)}
        parts = [_Parts(q, uneven) for q in members] if uneven else parts
        for other in parts[1:]:
            _require_alike(parts[0].outline, other.outline)
    tensors, changed = [], False
    for leaves in zip(*[x.leaves for x in parts], strict=True):
        first, *others = column = [leaf.tensor for leaf in leaves]
        if all(leaf.follows(q.batch_shape) for leaf, q in zip(leaves, members, strict=True)):
            first, changed = function(*column), True
        elif any(x is not first and _checks.readable(x) and not x.equal(first) for x in others):
            raise ValueError(f"cannot join: q{leaves[0].path} lacks the batch axes, and differs")
        tensors.append(first)
    if not changed:
        raise TypeError(f"{type(members[0]).__name__} holds no tensor with its batch axes")
    return _assemble(tensors, parts[0].outline)


def _require_alike(first: Outline, second: Outline) -> None:
    for (path, *a), (_, *b) in zip(first, second, strict=True):
        if a[0] == b[0] == "object" and a[1][:2] == b[1][:2]:
            continue  # their batch shapes may come from different tensors
        if a != b and not path.endswith("._validate_args"):
            shown = [repr(detail) if detail is not None else kind for kind, detail in (a, b)]
            raise ValueError(
                "can join only distributions that are made alike, such as the outputs of one "
                f"head: q{path} is {shown[0]} in one and {shown[1]} in another"
            )


def _moved(q: B, args: tuple[Any, ...], kwargs: dict[str, Any], **options: Any) -> B:
    parts = _Parts(q, expand=False)
    ordinary = [x.tensor for x in parts.leaves if x.tensor.is_floating_point() and not x.float64]
    before = ordinary[0].new_empty(0) if ordinary else torch.empty(0)
    after = before.to(*args, **kwargs)  # torch reads the arguments
    if not after.is_floating_point():
        raise TypeError(f"a distribution's dtype must be floating-point, got {after.dtype}")
    retyped = after.dtype != before.dtype
    tensors = []
    for leaf in parts.leaves:
        x, dtype = leaf.tensor, leaf.tensor.dtype
        if leaf.float64 or (dtype == torch.float64 and before.dtype != dtype):
            dtype = widest(after.device) if x.is_floating_point() else dtype
        elif retyped and x.is_floating_point():
            dtype = torch.promote_types(after.dtype, torch.float32)
        tensors.append(x.to(after.device, dtype, **options))
    return _assemble(tensors, parts.outline)


class _Leaf(NamedTuple):
    """A tensor at ``path``, with the part of its shape that may be batch axes; None if shared."""

    tensor: Tensor
    path: str
    axes: torch.Size | None
    float64: bool

    def follows(self, batch: torch.Size) -> bool:
        """Whether it has an entry for each member of the batch."""
        if self.axes is None or _starts_with(self.axes, batch):
            return self.axes is not None
        if any(n != 1 for n in self.axes) and _broadcasts(self.axes, batch):
            raise ValueError(
                f"q{self.path} of shape {list(self.tensor.shape)} only broadcasts with the batch "
                f"shape {list(batch)}: expand it, or name it in shared_attributes"
            )
        return False


def _starts_with(shape: torch.Size, batch: torch.Size) -> bool:
    return len(shape) >= len(batch) and shape[: len(batch)] == batch


def _broadcasts(shape: torch.Size, batch: torch.Size) -> bool:
    pairs = zip(shape[::-1], batch[::-1], strict=False)
    return len(shape) <= len(batch) and all(n == 1 or n == size for n, size in pairs)


class _Constant:
    """Any other attribute, with the hash and the plain equality that an outline needs."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Constant):
            return False
        if isinstance(self.value, np.ndarray):
            return self.value is other.value or np.array_equal(self.value, other.value)
        return self.value is other.value or bool(self.value == other.value)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return repr(self.value)


class _Parts:
    """A distribution's tensors and outline, without the attributes at the paths ``omitted``.

    With ``expand``, a parameter that only broadcasts with the batch gets all its axes.
    """

    def __init__(self, q: Distribution, omitted: Iterable[str] = (), expand: bool = True) -> None:
        self.leaves: list[_Leaf] = []
        self.lazy: list[str] = []  # the paths of the lazy properties that have a value
        self._rows: list[tuple[str, str, Any]] = []
        self._omitted, self._expand = omitted, expand
        self._add(q, "", (), shared=False, float64=False)
        self.outline: Outline = tuple(self._rows)

    def _add(self, x: Any, path: str, owners: tuple[Any, ...], shared: bool, float64: bool) -> None:
        kind = type(x)
        if isinstance(x, Tensor):
            self._rows.append((path, "tensor", None))
            self.leaves.append(_Leaf(x, path, None if shared else x.shape, float64))
        elif x is None or kind in (bool, int, float, str):
            self._rows.append((path, "value", x))
        elif kind in (tuple, list, torch.Size) or (isinstance(x, tuple) and hasattr(x, "_fields")):
            self._rows.append((path, "sequence", (kind, len(x))))
            fields = getattr(x, "_fields", None)
            for i, item in enumerate(x):
                step = f".{fields[i]}" if fields else f"[{i}]"
                self._add(item, path + step, owners, shared, float64)
        elif kind is dict:
            self._rows.append((path, "dict", tuple(x)))
            for key, item in x.items():
                self._add(item, f"{path}[{key!r}]", owners, shared, float64)
        elif isinstance(x, _SEARCHED) or (
            dataclasses.is_dataclass(kind) and hasattr(x, "__dict__")
        ):
            if depths := [i for i, owner in enumerate(owners) if owner is x]:
                self._rows.append((path, "owner", depths[0]))  # as a predictive holds its family
            else:
                self._add_object(x, path, (*owners, x), shared, float64)
        else:
            self._rows.append((path, "constant", _Constant(x)))

    def _add_object(
        self, x: Any, path: str, owners: tuple[Any, ...], shared: bool, float64: bool
    ) -> None:
        kind, state = type(x), dict(x.__dict__)
        batch = state.pop("_batch_shape", None)
        declared = _declared(x)
        if isinstance(x, Transform) and isinstance(state["_inv"], weakref.ref):
            state["_inv"] = None  # a cache of the inverse, which is tied to the old tensors
        # The parameters come first, so that they decide the batch shape and the dtype.
        names = [n for n in declared if n in state] + sorted(n for n in state if n not in declared)
        names = [name for name in names if f"{path}.{name}" not in self._omitted]
        row, start = len(self._rows), len(self.leaves)
        self._rows.append((path, "object", None))
        for name in names:
            value = state[name]
            if _is_lazy(kind, name):
                self.lazy.append(f"{path}.{name}")
            common = name in getattr(kind, "shared_attributes", ())
            constraint = declared.get(name.removeprefix("_unbroadcasted_"))
            if self._expand and isinstance(value, Tensor) and not (constraint is None or common):
                value = _expanded(value, batch, constraint)
            wide = float64 or name in getattr(kind, "float64_attributes", ())
            self._add(value, f"{path}.{name}", owners, shared or common, wide)

        # The batch shape is noted as the index of a tensor, and how many more axes that has.
        source = None if batch is None else ("shape", tuple(batch))
        for i in reversed(range(start, len(self.leaves))) if batch is not None else ():
            tensor, place, axes, wide = self.leaves[i]
            if axes is not None and _starts_with(axes, batch):
                source = "tensor", (i, tensor.dim() - len(batch))
                self.leaves[i] = _Leaf(tensor, place, batch, wide)
        self._rows[row] = path, "object", (kind, tuple(names), source)


@constant_when_compiled
def _is_lazy(kind: type, name: str) -> bool:
    lazy = lazy_property, functools.cached_property
    return any(isinstance(vars(base).get(name), lazy) for base in kind.__mro__)


def _declared(x: Any) -> dict[str, constraints.Constraint]:
    try:
        return x.arg_constraints if isinstance(x, Distribution) else {}
    except NotImplementedError:
        return {}


def _expanded(x: Tensor, batch: torch.Size, constraint: constraints.Constraint) -> Tensor:
    """A parameter with all the batch axes, if it only broadcasts with them."""
    try:
        axes = x.dim() - constraint.event_dim
    except NotImplementedError:  # a dependent constraint need not know
        return x
    if _starts_with(x.shape[:axes], batch) or not _broadcasts(x.shape[:axes], batch):
        return x
    return x.expand((*batch, *x.shape[axes:]))


def _assemble(leaves: list[Any], outline: Outline) -> Any:
    return _next_value(iter(outline), iter(leaves), leaves, ())


def _next_value(
    rows: Iterator[tuple[str, str, Any]],
    unused: Iterator[Any],
    leaves: list[Any],
    owners: tuple[Any, ...],
) -> Any:
    _, kind, detail = next(rows)
    if kind == "tensor":
        return next(unused)
    if kind == "sequence":
        cls, length = detail
        items = [_next_value(rows, unused, leaves, owners) for _ in range(length)]
        return cls(items) if cls in (tuple, list, torch.Size) else cls._make(items)
    if kind == "dict":
        return {key: _next_value(rows, unused, leaves, owners) for key in detail}
    if kind == "owner":
        return owners[detail]
    if kind != "object":
        return detail.value if kind == "constant" else detail
    cls, names, source = detail
    new = cls() if cls is SimpleNamespace else object.__new__(cls)
    for name in names:
        new.__dict__[name] = _next_value(rows, unused, leaves, (*owners, new))
    if source is not None:
        shape = source[1]
        if source[0] == "tensor":
            shape = getattr(leaves[shape[0]], "shape", ())
            shape = shape[: len(shape) - source[1][1]]
        new.__dict__["_batch_shape"] = torch.Size(shape)
    return new


def _flatten(q: Distribution) -> tuple[list[Any], Outline]:
    if "_stand_ins" in q.__dict__:
        return q.__dict__["_stand_ins"]
    parts = _Parts(q)
    return [leaf.tensor for leaf in parts.leaves], parts.outline


def _unflatten(leaves: list[Any], outline: Outline) -> Any:
    q = _assemble(leaves, outline)
    if not all(isinstance(x, Tensor) for x in leaves):
        # `vmap` puts axes in the tensors' places, which `_Parts` would take for constants.
        q.__dict__["_stand_ins"] = leaves, outline
    return q


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _dumps(outline: Outline) -> str:
    """An outline as JSON, for `torch.export.save`."""

    def encode(x: Any) -> dict[str, str]:
        if not isinstance(x, type):
            raise TypeError(f"cannot save the attribute {x!r}: use numbers, text and tensors")
        return {"class": _name(x)}

    return json.dumps(outline, default=encode)


def _loads(text: str) -> Outline:
    def decode(x: Any) -> Any:
        if not isinstance(x, dict):
            return tuple(map(decode, x)) if isinstance(x, list) else x
        module, _, name = x["class"].partition(":")  # a file may not make us import a module
        found = _CLASSES.get(x["class"])
        return found or functools.reduce(getattr, name.split("."), sys.modules[module])

    return decode(json.loads(text))


@constant_when_compiled
def _register(cls: type) -> None:
    if "_is_pytree" not in cls.__dict__:
        _CLASSES[_name(cls)], cls._is_pytree = cls, True  # type: ignore[attr-defined]
        register_pytree(cls, _name(cls), _flatten, _unflatten, _dumps, _loads)


show_tensors_to_ddp(Batched)
