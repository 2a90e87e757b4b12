"""The machine code that is kept on disk."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import llvmlite
import llvmlite.binding as llvm
import pytest
import torch

from evidential_math.kernels import elementary
from evidential_math.kernels.graph import Signature, Slot
from evidential_math.kernels.llvm import disk, jit, walker
from evidential_math.kernels.llvm.kernel import Kernel
from evidential_math.kernels.program import Program, Summand
from evidential_math.special.formula import formula

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's owners and modes")
FACTOR = 3.0


@formula()
def scaled_exp(x):
    return FACTOR * x.exp(), [None]


def run():
    """A new kernel's value at 1."""
    program, slot = Program((Summand(scaled_exp),), (None,)), Slot(torch.float64, False, False)
    kernel = Kernel(Signature(program, (slot,), torch.float64, True))
    return kernel([torch.ones(1, dtype=torch.float64)], [None], None, 1, 1).item()


RIGHT = pytest.approx(3 * math.e, rel=1e-15)


@pytest.fixture(scope="module", autouse=True)
def _transposition():
    """It stays loaded, so that `run` has only its own kernel to compile or to read."""
    run()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EVIDENTIAL_MATH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("EVIDENTIAL_MATH_NO_CACHE", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """Gets an item for each compilation."""
    calls, optimised = [], jit._optimised
    monkeypatch.setattr(jit, "_optimised", lambda *x: calls.append(1) or optimised(*x))
    return calls


@pytest.fixture
def entry(folder):
    """The file of a warm cache."""
    assert run() == RIGHT
    (path,) = folder.glob("*/*")
    return path


def test_another_process_compiles_nothing(folder):
    script = "import evidential_math as em; print(em.Gamma(1.0, 1.0).entropy().item())"
    without = "from evidential_math.kernels.llvm import jit; del jit._optimised; "
    for start in "", without:
        command = [sys.executable, "-W", "error", "-c", start + script]
        assert float(subprocess.check_output(command)) == pytest.approx(1)
    assert len(list(folder.glob("*/*"))) == 1


def test_a_stored_kernel_is_used(entry, compiled):
    assert run() == RIGHT
    assert not compiled


def test_a_change_in_the_running_process_is_not_hidden(entry, monkeypatch):
    """This is how errors are planted: no file and no name changes."""
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "FACTOR", 4.0)
        assert run() == pytest.approx(4 * math.e)
    with monkeypatch.context() as patch:
        patch.setattr(elementary, "_LN2_LOW", 0.0)
        assert run() != RIGHT
    with monkeypatch.context() as patch:
        patch.setitem(walker._FLOAT_OPERATIONS, "mul", walker.Builder.fadd)
        assert run() != RIGHT
    assert run() == RIGHT


@pytest.mark.parametrize(
    ("owner", "name", "other"),
    [
        (llvm, "get_host_cpu_name", lambda: ""),
        (llvm, "get_host_cpu_features", llvm.FeatureMap),
        (llvm, "llvm_version_info", (1, 0, 0)),
        (llvmlite, "__version__", "0.1"),
        (jit, "_SPEED_LEVEL", 2),
        (jit, "_FEW_PASSES", ("sroa",)),
    ],
    ids=["processor", "features", "LLVM", "llvmlite", "level", "passes"],
)
def test_another_compiler_has_its_own_entries(entry, monkeypatch, owner, name, other):
    keys = []
    monkeypatch.setattr(disk, "read", lambda key: keys.append(key) or entry.read_bytes()[32:])
    run()
    monkeypatch.setattr(owner, name, other)
    run()
    assert keys[0] != keys[1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: b"",
        lambda x: x[:32],
        lambda x: x[: len(x) // 2],
        lambda x: x[:200] + bytes([x[200] ^ 1]) + x[201:],
        lambda x: bytes(len(x)),
    ],
    ids=["empty", "no code", "cut", "one bit", "zeros"],
)
def test_a_damaged_entry_is_replaced(entry, compiled, damage):
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(), run()] == [RIGHT, RIGHT]
    assert len(compiled) == 1


def test_an_entry_under_another_name_is_not_used():
    disk.write(b"a", b"code")
    disk.write(b"b", b"other")
    disk._path(b"a").replace(disk._path(b"b"))
    assert disk.read(b"b") is None


@posix
def test_entries_are_private_whatever_the_umask():
    before = os.umask(0)
    try:
        disk.write(b"key", b"code")
    finally:
        os.umask(before)
    path = disk._path(b"key")
    assert [x.stat().st_mode & 0o777 for x in (path, path.parent)] == [0o600, 0o700]


@posix
@pytest.mark.parametrize("fault", ["file", "folder", "owner"])
def test_what_others_could_have_written_is_not_run(entry, compiled, monkeypatch, fault):
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    else:
        (entry if fault == "file" else entry.parent).chmod(0o770)
    assert run() == RIGHT
    assert compiled


def test_a_place_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert run() == RIGHT


def test_it_can_be_turned_off(entry, compiled, monkeypatch):
    monkeypatch.setenv("EVIDENTIAL_MATH_NO_CACHE", "1")
    assert run() == RIGHT
    entry.unlink()
    assert run() == RIGHT
    assert len(compiled) == 2
    assert not entry.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="follows XDG")
def test_the_default_place_is_the_users_cache(folder, monkeypatch):
    monkeypatch.delenv("EVIDENTIAL_MATH_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    disk.write(b"key", b"code")
    assert len(list(folder.glob("evidential-math/*/*"))) == 1


def test_the_least_recently_used_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk, "_SHELVES", 1)
    monkeypatch.setattr(disk, "MOST_BYTES", 3500)
    for time, key in enumerate([b"a", b"b", b"c"]):
        disk.write(key, bytes(1000))
        os.utime(disk._path(key), (time, time))
    foreign = disk._path(b"a").with_name("notes.txt")
    foreign.write_bytes(bytes(5000))
    disk.read(b"a")
    disk.write(b"d", bytes(1000))
    disk.write(b"e", bytes(5000))
    kept = [key for key in (b"a", b"b", b"c", b"d", b"e") if disk.read(key)]
    assert kept == [b"a", b"c", b"d"]
    assert foreign.exists()


def test_a_reader_never_meets_half_an_entry(folder):
    code = os.urandom(100_000)

    def write_and_read(_):
        disk.write(b"key", code)
        return disk.read(b"key") == code

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(40)))
    assert len(list(folder.glob("*/*"))) == 1
