"""Trains ensembles, shard by shard, here or on other processes."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._devices import default_dtype
from .engines.vetting import intervention
from .members import Member
from .pilot import with_rate
from .plan import Plan, training_mode
from .shards import Shard, shard_size, train_shard
from .storage import Store

_Task = tuple[str, range]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """What the members of a `Plan` predict, on the CPU.

    Attributes:
        history: For each name that the plan reads, a tensor [members, records, inputs, ...].
        epochs: After how many epochs each record was taken.
        losses: Each member's final loss on its own training set.
        engines: The engines that trained them.
        learning_rate: The plan's, or the one that its pilot chose.
    """

    history: dict[str, Tensor]
    epochs: list[int]
    losses: Tensor
    engines: tuple[str, ...]
    learning_rate: float | None = None

    @property
    def diverged(self) -> Tensor:
        """For each member, whether its weights or its loss stopped being finite."""
        return self.losses.isnan()

    @property
    def predictions(self) -> dict[str, Tensor]:
        """The last record of the members that did not diverge: [members, inputs, ...]."""
        return {name: x[~self.diverged, -1] for name, x in self.history.items()}


def train_ensembles(
    plans: Mapping[str, Plan],
    *,
    device: torch.device | str = "cpu",
    jobs: int = 1,
    scheduler: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> dict[str, Ensemble]:
    """Train several ensembles on one pool of workers.

    The results do not depend on ``jobs`` or ``scheduler``, or on how often the run was resumed.
    Each shard runs on one thread, and only the shards in progress hold networks in memory.

    Args:
        plans: The ensembles, by name.
        device: Where the networks are trained.
        jobs: The number of local processes, as in joblib: −1 is one for each core.
        scheduler: The address of a Dask scheduler, whose workers then train the shards. They need
            this package, but no access to the folder.
        folder: Where finished shards are kept, in a subfolder with each plan's name. A later call
            trains only those that are missing.
        progress: Whether to show a progress bar on stderr.

    Raises:
        StorageError: If the folder holds another configuration or a damaged shard. That is found
            before any member is trained, and before anything is written.
        OSError: If a shard is missing and cannot be written. That is found as early.
        ValueError: If a plan has no learning rate, and its pilot finds none.
    """
    device = torch.device(device)
    if jobs == 0:
        raise ValueError("jobs must be a number of processes, or −1 for all cores, got 0")
    folders = {} if folder is None else {name: Path(folder, _subfolder(name)) for name in plans}
    plans = {name: with_rate(plan, device, folders.get(name)) for name, plan in plans.items()}
    parallel = jobs != 1 or scheduler is not None
    if parallel and (cause := intervention(device) or _own_randomness(plans)):
        message = f"the ensembles are trained in this process, since workers would miss {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        jobs, scheduler = 1, None
    tasks: dict[str, list[range]] = {}
    work: dict[str, int] = {}  # examples that one member sees
    stores: dict[str, Store] = {}
    for name, plan in plans.items():
        with training_mode():
            first = Member(plan, 0, device)
            size, indices = shard_size(plan, first), range(plan.members)
        tasks[name] = [indices[start : start + size] for start in indices[::size]]
        work[name] = plan.epochs * len(first.x)
        if folders:
            stores[name] = Store(folders[name], plan, first, size)
    found = {(name, t): store.load(t) for name, store in stores.items() for t in tasks[name]}
    shards = {task: shard for task, shard in found.items() if shard is not None}

    # The longest first, so that no worker is left alone with one at the end.
    missing = {(n, t): work[n] * len(t) for n in plans for t in tasks[n] if (n, t) not in shards}
    if missing:
        queue = sorted(missing, key=lambda task: -missing[task])
        with _workers(jobs, scheduler) as pool, _bar(progress, sum(missing.values())) as advance:
            for name, store in stores.items():
                store.prepare([members for plan, members in queue if plan == name])
            with contextlib.closing(
                pool((_train, (_portable(plans[n]), (n, t), device), {}) for n, t in queue)
            ) as finished:
                for (name, members), shard in finished:
                    if stores:
                        stores[name].save(members, shard)
                    shards[name, members] = shard
                    advance(missing[name, members])
    return {
        name: _join(plans[name], [shards.pop((name, t)) for t in tasks[name]]) for name in plans
    }


def _own_randomness(plans: Mapping[str, Plan]) -> str | None:
    """Each shard would get a copy of such a generator, and so repeat the other shards' draws."""

    def drawn(plan: Plan) -> list[Tensor]:
        with training_mode():
            member = Member(plan, 0, torch.device("cpu"))
        return [member.x.nan_to_num(), member.y.nan_to_num()]

    for plan in plans.values():
        if not all(map(torch.equal, drawn(plan), drawn(plan))):
            return "the state of sample_data: let it draw from the generator that it is given"
    return None


def _subfolder(name: str) -> str:
    if not name or Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"a plan's name must be a path inside the folder, got {name!r}")
    return name


def _portable(plan: Plan) -> Plan:
    """The plan, made to draw its models and data in this process's default dtype on any worker."""
    dtype = torch.get_default_dtype()
    return replace(
        plan,
        make_model=partial(_call_in, dtype, plan.make_model),
        sample_data=partial(_call_in, dtype, plan.sample_data),
    )


def _call_in(dtype: torch.dtype, function: Callable[..., Any], *arguments: Any) -> Any:
    with default_dtype(dtype):
        return function(*arguments)


def _train(plan: Plan, task: _Task, device: torch.device) -> tuple[_Task, Shard]:
    return task, train_shard(plan, task[1], device)


def _join(plan: Plan, shards: Sequence[Shard]) -> Ensemble:
    history = {
        name: torch.from_numpy(np.concatenate([shard.predictions[name] for shard in shards]))
        for name in shards[0].predictions
    }
    losses = torch.from_numpy(np.concatenate([shard.losses for shard in shards]))
    engines = tuple(dict.fromkeys(shard.engine for shard in shards))
    return Ensemble(history, plan._recorded_epochs, losses, engines, plan.learning_rate)


@contextlib.contextmanager
def _workers(jobs: int, scheduler: str | None) -> Iterator[Any]:
    import joblib

    from .._workers import local_pool

    if scheduler is None:
        yield local_pool(jobs)
        return
    try:
        import distributed
    except ImportError:
        raise ImportError("a scheduler needs Dask: pip install 'dask[distributed]'") from None
    with (
        distributed.Client(scheduler, timeout=10) as client,
        joblib.parallel_config("dask", client=client),
    ):
        yield joblib.Parallel(-1, return_as="generator_unordered", batch_size=1)


@contextlib.contextmanager
def _bar(shown: bool, total: int) -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import Progress

    # Shards finish seldom, so the estimate of the time left looks far back.
    with Progress(
        console=Console(stderr=True), disable=not shown, speed_estimate_period=600
    ) as bar:
        task = bar.add_task("Training", total=total)
        yield lambda done: bar.advance(task, done)
