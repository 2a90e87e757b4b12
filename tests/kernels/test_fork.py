"""A process that forks while one of its threads compiles a kernel."""

import subprocess
import sys

import pytest

# In a new process, which has compiled nothing yet.
SCRIPT = """
import os, signal, threading
import torch
from llvmlite.binding import ffi
import evidential_math as em

def entropy(raw):
    with em.kernels.use_backend("llvm"):
        return em.nn.GammaHead(None, activation="exp")(torch.tensor([[0.0, raw]])).entropy()

def keep_the_lock():
    if not locked.is_set():
        locked.set()
        forked.wait(1)  # runs out if the fork waits for this thread

entropy(0.0)  # compiles the moderate form only, so a saturated head compiles again
locked, forked = threading.Event(), threading.Event()
ffi.register_lock_callback(keep_the_lock, lambda: None)
threading.Thread(target=entropy, args=[-100.0]).start()
assert locked.wait(60)
if os.fork() == 0:
    signal.alarm(30)
    em.Gamma(2.0, 3.0).entropy()  # a kernel that the parent never compiled
    print(entropy(-100.0).item(), flush=True)
    os._exit(0)
forked.set()
os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_the_child_can_compile():
    # An exponential distribution has the entropy 1 − ln(rate).
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).strip() == "101.0"
