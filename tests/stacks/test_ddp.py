"""`DistributedDataParallel` on two local processes: the test's, and this file as a script."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import evidential_math as em

MODES = {"plain": {}, "static": {"static_graph": True}, "unused": {"find_unused_parameters": True}}
HEADS = {"Dirichlet": em.nn.DirichletHead, "Categorical": em.nn.CategoricalHead}


class Model(torch.nn.Module):
    def __init__(self, head, mode):
        super().__init__()
        self.head = HEADS[head](8, 3)
        self.unused = None if mode == "plain" else torch.nn.Linear(1, 1)

    def forward(self, x):
        return {"q": self.head(x)}


def trained(head, mode, rank=None):
    """The weights after 20 steps on this rank's half of each batch, or on all of it."""
    torch.manual_seed(0)
    model, rows = Model(head, mode), slice(None)
    if rank is not None:
        model, rows = DistributedDataParallel(model, **MODES[mode]), slice(rank, None, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in zip(torch.randn(20, 16, 8), torch.randint(3, (20, 16)), strict=True):
        q = model(x[rows])["q"]
        loss = em.inner_loss(q, y[rows]) if head == "Dirichlet" else -q.log_prob(y[rows]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def trained_as(rank, folder):
    store, timeout = distributed.FileStore(str(folder / "store"), 2), timedelta(minutes=5)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
    try:
        return {(head, mode): trained(head, mode, rank) for head in HEADS for mode in MODES}
    finally:
        distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_available(), reason="torch is built without it")
def test_each_mode_trains_as_one_process_does(tmp_path):
    with subprocess.Popen([sys.executable, __file__, tmp_path]) as other:
        try:
            weights = trained_as(0, tmp_path)
            assert other.wait(300) == 0
        finally:
            other.kill()
    assert_close(weights, torch.load(tmp_path / "weights.pt"), rtol=0, atol=0)
    assert_close(weights, {(head, mode): trained(head, mode) for head in HEADS for mode in MODES})


if __name__ == "__main__":
    torch.save(trained_as(1, Path(sys.argv[1])), Path(sys.argv[1], "weights.pt"))
    # Gloo's threads abort the process if they release a tensor while Python shuts down
    # (pytorch/pytorch#190489).
    os._exit(0)
