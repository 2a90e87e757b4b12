"""The losses that a user adds to a study: their own, or published methods by name."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import evidential_math as em
from evidential_math._devices import seeded
from evidential_math._user_file import loss_in
from evidential_math.audit.loss.probe import takes_n, told
from evidential_math.audit.table.estimators import ESTIMATORS, Head, source_head, takes_epoch
from evidential_math.audit.table.trainer import Loss
from evidential_math.families.likelihood import likelihood_of
from evidential_math.nn.twins import second_head

Methods = Iterable[Loss | str] | Mapping[str, Loss | str]
_NAME = re.compile(r"[^\W_][\w .,=+()-]*")  # safe in a path, a legend and a spreadsheet
_FEATURES = 8  # of the head on which a loss is tried


@contextmanager
def named(methods: Methods) -> Iterator[dict[str, Loss]]:
    """Each loss under its name. Files stay imported until the block ends."""
    if isinstance(methods, str) or callable(methods):
        raise TypeError("methods must be a list of losses or names, or a dict of them by name")
    given = methods.items() if isinstance(methods, Mapping) else ((None, x) for x in methods)
    found: dict[str, Loss] = {}
    with ExitStack() as files:
        for name, method in given:
            loss: Any = method
            if isinstance(method, str) and ".py" in method:
                loss, name = files.enter_context(loss_in(method))[0], name or method.split(":")[-1]
            elif isinstance(method, str):
                loss = _published(method)
            name = name or getattr(loss, "__name__", type(loss).__name__)
            if not _NAME.fullmatch(name):
                raise ValueError(f"{name!r} cannot name a method: use letters, digits and spaces")
            # The comparison has some published methods already, under their own names.
            taken = {"reference", *ESTIMATORS} - {name if _is_default(loss) else None}
            if name in taken or name in found:
                raise ValueError(f"two models would be called {name!r}: give yours another name")
            found[name] = _made(name, loss)
        yield found


def _published(name: str) -> type:
    known = {x.lower(): x for x in em.methods.__all__ if x not in ("Method", "fuse")}
    if name.lower() not in known:
        listed = ", ".join(known.values())
        raise ValueError(f"a method must be FILE.py:NAME or one of {listed}, got {name!r}")
    return getattr(em.methods, known[name.lower()])


def _is_default(loss: Any) -> bool:
    """Whether it is a published method with its default settings."""
    kind = loss if isinstance(loss, type) else type(loss)
    if kind.__name__ not in ESTIMATORS or kind is not getattr(em.methods, kind.__name__, None):
        return False
    return loss is kind or repr(loss) == repr(kind())


def _made(name: str, loss: Any) -> Loss:
    if not callable(loss):
        raise ValueError(f"the method {name} is a {type(loss).__name__}, and not a loss(q, y)")
    try:
        return loss() if isinstance(loss, type) else loss
    except TypeError as error:
        raise ValueError(f"{error}: make {name} with its arguments, in a file of yours") from None


@dataclass(frozen=True)
class Added:
    """A loss in one study.

    Attributes:
        head: Makes its head from the number of features. None stands for the study's own.
        example: A prediction of that head.
        fingerprint: It changes with the loss, so that a stored run never answers for an edited one.
    """

    loss: Loss
    head: Head | None
    example: em.Family
    fingerprint: str

    def bound(self, n: int, epoch: int | None = None) -> Loss:
        """With the number of training rows and the epoch, if it takes them."""
        keywords: dict[str, Any] = {"n": n} if takes_n(self.loss) else {}
        if epoch is not None and takes_epoch(self.loss):
            keywords["epoch"] = epoch
        if _wants_dirichlet(self.loss, self.example):
            return partial(_as_two_classes, self.loss, **keywords)
        return partial(self.loss, **keywords)


def fitted(name: str, loss: Loss, own_head: Head, size: int | None, y: Tensor) -> Added | None:
    """The loss on a study's head and targets; None if its ``families`` have none that suits them.

    ``size`` counts the classes or dimensions.
    """
    with seeded(0), torch.enable_grad():
        features = torch.randn(len(y), _FEATURES)
        head, q = getattr(loss, "head", None), own_head(_FEATURES)(features)
        families = getattr(loss, "families", (em.Family,))
        if not (isinstance(q, families) or _wants_dirichlet(loss, q)):
            if not (suited := [x for x in families if x._observes == q._observes]):
                return None
            head = head or partial(second_head, likelihood_of(suited[0]), size=size)
        head = head or source_head(loss, type(q), size)
        layer = (head or own_head)(_FEATURES)
        tried = Added(loss, head, layer(features), "").bound(len(y), epoch=1)
        try:
            numbers = [_probe(tried, layer, features, y)]
        except Exception as error:
            family = type(layer(features)).__name__
            raise ValueError(
                f"on a {family}, the method {name} raised {told(error)}. If it is for another "
                "family, say so, as in `my_loss.families = (em.Dirichlet,)`"
            ) from error
        if not (numbers[0].isfinite().all() and numbers[0][1:].any()):
            raise ValueError(f"the method {name} has no finite value and gradient at an ordinary q")
        for scale in 4, 16, 64:  # an edit may show only at high evidence
            with suppress(Exception):
                numbers.append(_probe(tried, layer, scale * features, y))
        code = ""
        with suppress(OSError, TypeError):
            code = inspect.getsource(loss if inspect.isfunction(loss) else type(loss))
        about = [code, repr(layer), *(f"{x:.3e}" for x in torch.cat(numbers).tolist())]
        about += [repr(loss)] * isinstance(loss, torch.nn.Module)
        digest = hashlib.sha256(" ".join(about).encode()).hexdigest()
        return Added(loss, head, layer(features), digest[:10])


def _probe(loss: Loss, head: torch.nn.Module, features: Tensor, y: Tensor) -> Tensor:
    """The mean loss, and its gradient in the head's weights."""
    value = loss(head(features), y)
    if not isinstance(value, Tensor) or value.shape not in ((), y.shape[:1]):
        got = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(f"a loss must return a scalar tensor or {len(y)} values, got {got}")
    slopes = torch.autograd.grad(value.mean(), list(head.parameters()))
    return torch.cat([x.detach().flatten() for x in (value.mean(), *slopes)])


def _wants_dirichlet(loss: Loss, q: em.Family) -> bool:
    families = getattr(loss, "families", (em.Family,))
    return not isinstance(q, families) and isinstance(q._canonical(), families)


def _as_two_classes(loss: Callable[..., Tensor], q: em.Beta, y: Tensor, **keywords: int) -> Tensor:
    return loss(q._canonical(), y, **keywords)
