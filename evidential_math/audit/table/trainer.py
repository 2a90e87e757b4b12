"""The trainings on one training set, which the estimators share."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from evidential_math._devices import seeded
from evidential_math.reference import (
    Distilled,
    Ensemble,
    Objective,
    Plan,
    Reference,
    distil,
    train_ensembles,
)
from evidential_math.reference.plan import Simulator
from evidential_math.reference.shards import one_thread, train_networks

from .networks import Networks
from .splitting import resampling

Loss = Callable[..., Tensor]  # of q and y
MOST_EPOCHS = 300
RECORD_EVERY = 5
ENSEMBLE, RESAMPLES = 5, 30
_PILOTS = 5
_REMEDY_STEPS = 2000
_TRANSFER = 3000  # inputs at which the remedy learns the reference, beside the training rows
_APART = 1_000_000  # members from this index on share no seed with the reference's


class Trained(NamedTuple):
    """A family or an ensemble at the held-out rows, with the network if it can be saved."""

    q: Any
    epochs: int | None = None
    network: Any = None


@dataclass(frozen=True, eq=False)
class TableTrainer:
    """A training set, and how networks are trained on it.

    Attributes:
        epochs: For all networks. None leaves them to the validation rows.
        piloted: The first-order networks' epochs, if pilots on another training set found them.
        resamples: The members of the bootstrap.
        clusters: The rows that are resampled together.
        batches: In an epoch. With a fixed batch size, Adam's own noise would not shrink with n.
    """

    networks: Networks
    training: tuple[Tensor, Tensor]
    validation: tuple[Tensor, Tensor]
    held_out: Tensor
    _: KW_ONLY
    learning_rate: float
    seed: int = 0
    device: torch.device | str = "cpu"
    epochs: int | None = None
    piloted: int | None = None
    resamples: int = RESAMPLES
    clusters: list[np.ndarray] = field(default_factory=list)
    batches: int = 20

    @cached_property
    def first_order_epochs(self) -> int:
        """Twice the epoch at which a few bootstrap members do best on the validation rows.

        Only at a constant rate does one run show every length. All other networks' rate falls to
        0, which leaves no jitter in the reference, and is half as large on average.
        """
        if known := self.epochs or self.piloted:
            return known
        x, y = self.validation
        pilots = self._train(
            self.networks.first_order,
            self._resampling,
            x,
            members=_PILOTS,
            epochs=MOST_EPOCHS,
            schedule="constant",
            record_every=RECORD_EVERY,
            read=lambda p: {"loss": Objective()(p, y.to(self.device))},
        )
        losses = pilots.history["loss"].mean(-1).nan_to_num(math.inf, math.inf)
        return 2 * pilots.epochs[int(losses.median(0).values.argmin())]

    @cached_property
    def bootstrap(self) -> tuple[Reference, Distilled]:
        """The bootstrap at the held-out rows, and the remedy, which never sees those rows."""
        transfer, count, members = self._transfer(), len(self.held_out), self.resamples
        plan = self.reference_plan(self._resampling, torch.cat([self.held_out, transfer]), members)
        ensemble = train_ensembles({"bootstrap": plan}, device=self.device)["bootstrap"]
        samples = {name: x[:, -1] for name, x in ensemble.history.items()}
        lost = ensemble.diverged.clone()
        for x in samples.values():
            lost |= ~x.isfinite().flatten(1).all(1)
        if lost.sum() > members / 2:
            raise ValueError(
                f"{int(lost.sum())} of {members} reference networks diverged or overflowed: look "
                "for extreme values in the table, or lower the learning rate"
            )
        family = self.networks.task.likelihood.family
        taught = Reference({name: x[~lost, count:] for name, x in samples.items()}, family=family)
        # One thread, as for the ensembles, so that the result is the same on any number of cores.
        with one_thread(), warnings.catch_warnings():
            # If the members agree at a made-up row, leaving that row out needs no warning.
            warnings.filterwarnings("ignore", r"\d+ of \d+ inputs are left out", RuntimeWarning)
            remedy = distil(taught, transfer, seed=self.seed, steps=_REMEDY_STEPS)
        held_out = {name: x[~lost, :count] for name, x in samples.items()}
        return Reference(held_out, tuple(lost.nonzero().flatten().tolist())), remedy

    def evidential(self, loss: Loss, **options: Any) -> Trained:
        """At the epoch of its least validation loss, unless `epochs` are given."""
        (x, y), count = self.validation, len(self.held_out)
        with torch.random.fork_rng([]), torch.no_grad():
            family = type(self.networks.evidential().eval()(x[:2]))
        ensemble = self._train(
            self.networks.evidential,
            lambda _: self.training,
            torch.cat([self.held_out, x]),
            loss=loss,
            members=1,
            epochs=self.epochs or MOST_EPOCHS,
            record_every=None if self.epochs else RECORD_EVERY,
            **options,
        )

        def prediction(record: int, rows: slice) -> Any:
            parameters = {name: p[0, record, rows] for name, p in ensemble.history.items()}
            return family(**parameters, validate_args=True)

        losses = {}
        for record in range(len(ensemble.epochs)):
            try:
                prediction(record, slice(count))
                q = prediction(record, slice(count, None))
                with seeded(self.seed), torch.no_grad():
                    value = float(loss(q, y).mean())
            except ValueError:  # a parameter has rounded to 0, inf, or a bound that the loss needs
                continue
            if math.isfinite(value):
                losses[record] = value
        if not losses:
            raise ValueError("it diverged")
        best = min(losses, key=losses.__getitem__)
        return Trained(prediction(best, slice(count)), ensemble.epochs[best])

    @cached_property
    def ensemble(self) -> list[torch.nn.Module]:
        """Networks that differ only in their initial weights and their order of batches."""
        return self.first_order(range(_APART, _APART + ENSEMBLE))

    def refits(self) -> Iterator[torch.nn.Module]:
        """Networks on resamples, apart from the bootstrap's. Each is trained when it is needed."""
        for index in itertools.count(2 * _APART):
            yield from self.first_order(range(index, index + 1), resampled=True)

    def first_order(
        self, members: range, resampled: bool = False, **changes: Any
    ) -> list[torch.nn.Module]:
        """Some ordinary networks. ``changes`` are to their `Plan`."""
        data = self._resampling if resampled else lambda _: self.training
        plan = replace(self.reference_plan(data, None, len(members)), **changes)
        return train_networks(plan, members, torch.device(self.device))

    def reference_plan(self, data: Simulator, inputs: Tensor | None, members: int) -> Plan:
        """Ordinary networks, each on its own draw of the data."""
        options = {"epochs": self.first_order_epochs, "read": self.networks.task.likelihood._theta}
        return self._plan(self.networks.first_order, data, inputs, members=members, **options)

    def pooled(self, predictions: Sequence[Any]) -> Reference:
        """Several first-order predictions at the same rows, as one ensemble."""
        thetas = [self.networks.task.likelihood._theta(p) for p in predictions]
        samples = {part: torch.stack([x[part] for x in thetas]).double() for part in thetas[0]}
        if not all(x.isfinite().all() for x in samples.values()):
            raise ValueError("it diverged")
        return Reference(samples)

    @property
    def _resampling(self) -> Simulator:
        return resampling(*self.training, self.clusters)

    def _transfer(self) -> Tensor:
        """The inputs at which the remedy is fitted: the training rows, and made-up rows near them.

        The made-up rows show it how much the members disagree away from the training rows.
        """
        x, rng = self.training[0], np.random.default_rng([self.seed, 1])
        start, ahead, behind = x[torch.from_numpy(rng.integers(len(x), size=(3, _TRANSFER)))]
        share = torch.from_numpy(rng.uniform(0, 0.5, (_TRANSFER, 1))).float()
        # A few real rows are repeated, or the made-up ones would outweigh them. In a table of
        # labels or small counts, a new row often equals a training row.
        repeats = max(1, _TRANSFER // (2 * len(x)))
        return torch.cat([*[x] * repeats, start + share * (ahead - behind)])

    def _train(self, *parts: Any, **options: Any) -> Ensemble:
        return train_ensembles({"audit": self._plan(*parts, **options)}, device=self.device)[
            "audit"
        ]

    def _plan(self, *parts: Any, **options: Any) -> Plan:
        rows = len(self.training[0])
        batch_size = max(8, math.ceil(rows / self.batches))
        while rows % batch_size == 1:  # batch normalisation cannot train on one row
            batch_size += 1
        rate = self.learning_rate
        return Plan(*parts, seed=self.seed, learning_rate=rate, batch_size=batch_size, **options)
