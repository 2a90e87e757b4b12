"""Runs the PTX of a Triton launch on the CPU, with all its threads as the lanes of NumPy arrays.

It knows the instructions that our kernels compile to, from NVIDIA's "Parallel Thread Execution
ISA", and raises on any other, and on an access that is misaligned or outside the launch's tensors.
Its threads run in step, so it also raises where two share a tile's value with no barrier between.
"""

import ctypes
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from .compiler import Launch

_STATEMENT = re.compile(r"(\$L\w+):|(?:@(!?)(%\w+)\s+)?([a-z][\w.:]*)\s*([^;]*);")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")
_KINDS = {"f": "float", "s": "int", "u": "uint", "b": "uint"}
_DECLARED = re.compile(r"^\s*\.shared .* (\w+)\[(\d+)\];", re.M)
_WARP, SECTOR = 32, 32
_NOBODY, _SEVERAL = -1, -2
_PLAIN = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "abs": np.abs},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "neg": np.negative},
    **{"max": np.fmax, "min": np.fmin, "sqrt": np.sqrt, "rcp": np.reciprocal, "mov": np.asarray},
}


@dataclass
class Trace:
    """What a launch did. A warp's access to global memory moves whole sectors of 32 bytes."""

    ran: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # by these blocks
    most_sectors: int = 0  # in one access of a warp
    read: set[tuple[int, int]] = field(default_factory=set)  # each block's sectors
    written: int = 0  # sectors, as often as a warp wrote to them


def execute(launch: Launch) -> Trace:
    with np.errstate(all="ignore"):
        return _Machine(launch).run()


def _dtype(name: str) -> np.dtype[Any]:
    return np.dtype("uint8" if name == "pred" else _KINDS[name[0]] + name[1:])


def _flushed(x: Any) -> Any:
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, 0 * x, x)


def _fused(a: Any, b: Any, c: Any) -> Any:
    """a·b + c. The product is exact, in float64 as the sum of two (Dekker 1971)."""
    if a.dtype == np.float32:
        return (a.astype(float) * b + c).astype(np.float32)
    (a1, a2), (b1, b2) = ((h := (s := x * (2**27 + 1)) - (s - x), x - h) for x in (a, b))
    product = a * b
    total = product + c
    part = total - product
    lost = (product - (total - part)) + (c - part)
    lost += a2 * b2 - (((product - a1 * b1) - a2 * b1) - a1 * b2)
    return np.where(np.isfinite(lost), total + lost, total)


class _Machine:
    def __init__(self, launch: Launch) -> None:
        self._threads = _WARP * launch.kernel.metadata.num_warps
        self._index = np.arange(launch.blocks * self._threads)
        block, thread = np.divmod(self._index.astype(np.uint64), self._threads)
        self._registers = {"%tid.x": thread, "%ctaid.x": block, "global_smem": 0 * block}
        self._registers["%nctaid.x"] = np.full_like(block, launch.blocks)
        self._trace = Trace()

        self._tritons = size = -(-launch.kernel.metadata.shared // 16) * 16
        for name, length in _DECLARED.findall(launch.kernel.asm["ptx"]):
            self._registers[name] = np.full_like(block, size)
            size += int(length)
        self._shared = np.full((launch.blocks, size), 0xFF, np.uint8)  # NaN until it is written
        # The threads that read and that wrote each byte since the last barrier.
        self._readers, self._writers = np.full((2, launch.blocks, size), _NOBODY)
        self._parameters = [x.data_ptr() if isinstance(x, Tensor) else x for x in launch.arguments]
        storages = [x.untyped_storage() for x in launch.arguments if isinstance(x, Tensor)]
        self._memory = {
            s.data_ptr(): np.frombuffer(
                (ctypes.c_char * s.nbytes()).from_address(s.data_ptr()), "B"
            )
            for s in storages
        }

        text = re.sub(
            r"//.*|^\s*\.\w.*",
            "",
            launch.kernel.asm["ptx"].split(".reqntid")[1].split(".section")[0],
            flags=re.M,
        )
        self._code: list[tuple[str, str, list[str], list[str]]] = []
        self._labels = {}
        for label, negated, guard, name, operands in _STATEMENT.findall(text):
            if label:
                self._labels[label] = len(self._code)
            else:
                parts = re.split(r"\.|::", name)
                self._code.append((negated, guard, parts, _OPERAND.findall(operands)))

    def run(self) -> Trace:
        """The threads that are furthest behind take each step, so all meet again after a branch."""
        places, ran = np.zeros_like(self._index), self._trace.ran
        while (place := places.min()) < len(self._code):
            negated, guard, parts, operands = self._code[place]
            self._active = places == place
            places += self._active
            ran[".".join(parts)].update(np.flatnonzero(self._active[:: self._threads]).tolist())
            if parts[0] in ("bar", "shfl"):
                blocks = self._active.reshape(-1, self._threads)
                assert (blocks.any(1) == blocks.all(1)).all(), "a block diverged at a barrier"
                if parts[:2] == ["bar", "sync"]:
                    self._readers[blocks[:, 0]] = self._writers[blocks[:, 0]] = _NOBODY
            if guard:
                self._active &= (self._registers[guard] != 0) != bool(negated)
            if parts[0] in ("bra", "ret"):
                places[self._active] = self._labels[operands[0]] if operands else len(self._code)
            elif parts[0] in ("ld", "st"):
                self._access(parts, operands)
            elif parts[0] == "mov" and "{" in operands[0]:
                whole = self._read(operands[1], "b64")
                for name, half in zip(self._listed(operands[0]), (whole, whole >> 32), strict=True):
                    self._write(name, half.astype(np.uint32))
            elif parts[0] != "bar":
                self._write(operands[0], self._compute(parts, operands[1:]))
        return self._trace

    @staticmethod
    def _listed(operand: str) -> list[str]:
        return [x.strip() for x in operand.strip("{}").split(",")]

    def _read(self, operand: str, kind: str) -> Any:
        dtype = _dtype(kind)
        if operand[0] == "{":
            low, high = (self._read(x, "b32").astype(np.uint64) for x in self._listed(operand))
            bits = low | high << 32
        elif operand in self._registers:
            bits = self._registers[operand]
        elif operand[0] == "%":  # a register that was never written holds anything
            bits = np.full(len(self._index), 0xDEAD, np.uint64)
        else:
            number = int(operand[2:], 16) if operand[:2] in ("0f", "0d", "0x") else int(operand)
            bits = self._registers[operand] = np.full(len(self._index), number % 2**64, np.uint64)
        if kind == "pred":
            return (bits != 0).view(dtype)
        return bits.astype(f"u{dtype.itemsize}").view(dtype)

    def _write(self, name: str, value: Any) -> None:
        bits = value.view(f"u{value.dtype.itemsize}").astype(np.uint64)
        self._registers[name] = np.where(self._active, bits, self._registers.get(name, bits))

    def _access(self, parts: list[str], operands: list[str]) -> None:
        loads = parts[0] == "ld"
        names, place = operands if loads else operands[::-1]
        base, *offset = (x.strip() for x in place.strip("[]").split("+"))
        if parts[1] == "param":
            value = self._parameters[int(base.split("_")[-1])]
            self._write(names, self._read(str(value >> 8 * int(*offset or [0])), "b64"))
            return
        data = np.stack([self._read(x, parts[-1]) for x in self._listed(names)], 1)
        octets = data.view(np.uint8)
        size, missing = octets.shape[1], self._active.copy()
        address = self._read(base, "s32" if parts[1] == "shared" else "s64") + int(*offset or [0])
        if parts[1] == "shared":
            self._share(address, size, loads)
            address = address + self._index // self._threads * self._shared.shape[1]
            memory = {0: self._shared.reshape(-1)}
        else:
            self._count_sectors(address, loads)
            memory = self._memory
        for start, array in memory.items():
            at = address - start
            inside = missing & (at >= 0) & (at + size <= len(array)) & (address % size == 0)
            places, missing = at[inside, None] + np.arange(size), missing & ~inside
            if loads:
                octets[inside] = array[places]
            else:
                array[places] = octets[inside]
        assert not missing.any(), f"an illegal address in {'.'.join(parts)}"
        for i, name in enumerate(self._listed(names) if loads else ()):
            self._write(name, data[:, i].copy())

    def _count_sectors(self, address: Any, loads: bool) -> None:
        """An access is aligned, so each thread's lies in one sector."""
        pairs = np.stack([self._index // _WARP, address // SECTOR])[:, self._active]
        warps, sectors = np.unique(pairs, axis=1)
        trace = self._trace
        trace.most_sectors = max(trace.most_sectors, int(np.bincount(warps).max(initial=0)))
        if loads:
            blocks = warps * _WARP // self._threads
            trace.read.update(zip(blocks.tolist(), sectors.tolist(), strict=True))
        else:
            trace.written += len(sectors)

    def _share(self, address: Any, size: int, loads: bool) -> None:
        """Check an access to shared memory: its bounds and, beyond Triton's own part, its order."""
        inside = (address >= 0) & (address + size <= self._shared.shape[1])
        assert inside[self._active].all(), "an illegal address in shared memory"
        threads = self._index[self._active & (address >= self._tritons)]
        at = threads // self._threads, address[threads]
        for users in (self._writers,) if loads else (self._writers, self._readers):
            assert ((users[at] == _NOBODY) | (users[at] == threads)).all(), "a race in a tile"
        users = self._readers if loads else self._writers
        users[at] = np.where((users[at] == _NOBODY) | (users[at] == threads), threads, _SEVERAL)
        together = users[at] != threads
        assert loads or not together.any(), "a race in a tile"
        users[at[0][together], at[1][together]] = _SEVERAL

    def _compute(self, parts: list[str], operands: list[str]) -> Any:
        name, kind = parts[0], parts[-1]
        x = [self._read(operand, kind) for operand in operands]
        match name:
            case "selp":
                return np.where(self._read(operands[2], "pred") != 0, x[0], x[1])
            case "setp":
                relation, unordered = parts[1], np.isnan(x[0]) | np.isnan(x[1])
                if relation in ("nan", "num"):
                    return unordered == (relation == "nan")
                holds = getattr(x[0], f"__{relation[:2]}__")(x[1])
                return np.where(unordered, relation[2:] == "u", holds)
            case "cvt":
                value = _flushed(x[0]) if "ftz" in parts else x[0]
                return (np.floor(value) if "rmi" in parts else value).astype(_dtype(parts[-2]))
            case "rcp" if "approx" in parts:  # it may be off by one unit in the last place
                rough = (1 / _flushed(x[0])).astype(np.float32)
                usual = np.isfinite(rough) & (rough != 0)
                return _flushed(np.where(usual, np.nextafter(rough, np.float32(0)), rough))
            case "div" | "rem" if kind[0] != "f":  # of operands that are not negative
                return x[0] // x[1] if name == "div" else x[0] % x[1]
            case "fma":
                return _fused(*x)
            case "mul" | "mad" if "wide" in parts:
                wide = f"{kind[0]}{2 * int(kind[1:])}"
                product = x[0].astype(_dtype(wide)) * x[1].astype(_dtype(wide))
                return product + self._read(operands[2], wide) if name == "mad" else product
            case "mad" if "lo" in parts:
                return x[0] * x[1] + x[2]
            case "shl" | "shr":
                shift = self._read(operands[1], "u32").astype(x[0].dtype)
                return x[0] << shift if name == "shl" else x[0] >> shift
            case "bfe":
                bits, (start, length) = 8 * x[0].itemsize, map(int, operands[1:])
                return x[0] << bits - start - length >> bits - length
            case "not":
                return x[0] ^ 1 if kind == "pred" else ~x[0]
            case "shfl" if "bfly" in parts:
                return x[0][self._index ^ int(operands[1])]
            case "redux" if "add" in parts:
                return x[0].reshape(-1, _WARP).sum(1, dtype=x[0].dtype).repeat(_WARP)
        if name not in _PLAIN or {"approx", "full", "ftz", "hi", "NaN"} & set(parts):
            raise NotImplementedError(".".join(parts))
        return _PLAIN[name](*x)
