"""A process that forks while one of its threads compiles a kernel."""

import subprocess
import sys

import pytest

# For a new process, which has compiled nothing yet.
SCRIPT = """
import os, signal, sys, threading
import torch
from llvmlite.binding import ffi
import evidential_math as em
from evidential_math.kernels.llvm import kernel

def entropy(raw):
    with em.kernels.use_backend("llvm"):
        return em.nn.GammaHead(None, activation="exp")(torch.tensor([[0.0, raw]])).entropy()

def pause():
    if not paused.is_set():
        paused.set()
        forked.wait(1)  # runs out if the fork waits for this thread

entropy(0.0)  # compiles the moderate form only, so a saturated head compiles again
paused, forked = threading.Event(), threading.Event()
if sys.argv[1] == "inside LLVM":
    ffi.register_lock_callback(pause, lambda: None)
else:
    write = kernel.KernelSource
    kernel.KernelSource = lambda signature: pause() or write(signature)
threading.Thread(target=entropy, args=[-100.0]).start()
assert paused.wait(60)
if os.fork() == 0:
    signal.alarm(30)
    em.Gamma(2.0, 3.0).entropy()  # a kernel that the parent never compiled
    print(entropy(-100.0).item(), flush=True)
    os._exit(0)
forked.set()
os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("moment", ["writing the IR", "inside LLVM"])
def test_the_child_can_compile(moment):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, moment], text=True)
    assert printed.strip() == "101.0"  # an exponential distribution has the entropy 1 − ln(rate)
