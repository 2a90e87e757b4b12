"""Workers end with the process that started them."""

import os
import signal
import subprocess
import sys

import pytest

# A task tells its process's id and then keeps busy. The workers inherit the script's stdout, so
# that pipe closes only when the last of them has ended.
PRELUDE = """
import os, torch, evidential_math as em
parent = os.getpid()
def stay(*_):
    if os.getpid() != parent:
        os.write(1, f"{os.getpid()}\\n".encode())
        while True:
            pass
    return torch.zeros(4, 1), torch.zeros(4)
"""
ENSEMBLE = """
make = lambda: em.nn.NormalHead(1)
em.reference.reference_distribution(make, stay, torch.zeros(1, 1), jobs=2, learning_rate=0.1)
"""
VERIFICATION = """
import joblib
from evidential_math.verification import claim, pool
joblib.cpu_count = lambda: 2
list(pool.spread(stay, "x" * 16, claim.Settings()))
"""


@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
@pytest.mark.parametrize(
    ("script", "name"),
    [(ENSEMBLE, "SIGTERM"), (ENSEMBLE, "SIGKILL"), (VERIFICATION, "SIGKILL")],
    ids=["ensemble-terminated", "ensemble-killed", "verification-killed"],
)
def test_workers_end_with_their_parent(script, name):
    command = [sys.executable, "-c", PRELUDE + script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as parent:
        try:
            assert len({parent.pid, *(int(parent.stdout.readline()) for _ in range(2))}) == 3
            parent.send_signal(getattr(signal, name))
            parent.communicate(timeout=60)  # only a bound on the wait, if they never end
        except BaseException:
            os.killpg(parent.pid, signal.SIGKILL)
            raise
    assert parent.returncode == -getattr(signal, name)
