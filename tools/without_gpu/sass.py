"""Reads a compiled kernel's machine code (SASS) with the tools that Triton ships."""

import re
import subprocess
import tempfile
from typing import Any, NamedTuple

from triton import knobs

_INSTRUCTION = re.compile(r"(?:(\.L_x_\d+):|/\*[0-9a-f]{4,}\*/\s+(@\S+\s+)?([^;]*);)")


class Cost(NamedTuple):
    registers: int
    stack_bytes: int  # registers that did not fit are spilled to the stack
    instructions: int  # that one thread runs on ordinary inputs
    loops: int  # among them


def _read(tool: Any, option: str, kernel: Any) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [tool.path, option, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def cost(kernel: Any, trips: int) -> Cost:
    """The cost of a kernel in which a thread takes ``trips`` classes of one input."""
    usage = _read(knobs.nvidia.cuobjdump, "-res-usage", kernel)
    registers, stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
    return Cost(
        registers, stack, *_ordinary_path(_read(knobs.nvidia.nvdisasm, "-c", kernel), trips)
    )


def _ordinary_path(text: str, trips: int) -> tuple[int, int]:
    """The instructions and the loops that ordinary inputs run.

    That is the longest way through the kernel, since a short one may skip what only a thread with
    a row has to do. It passes no subroutine, which is the slow case of a square root, and no FCHK,
    which belongs to CUDA's own float32 division and so to the program's general form.
    """
    code: list[tuple[bool, str]] = []
    labels = {}
    for label, guard, instruction in _INSTRUCTION.findall(text):
        if label:
            labels[label] = len(code)
        else:
            code.append(
                (bool(guard) or bool(re.match(r"BRA\S* !?U?P\d", instruction)), instruction)
            )
    jumps = {
        i: labels[re.findall(r"\.L_x_\d+", instruction)[0]]
        for i, (_, instruction) in enumerate(code)
        if instruction.startswith("BRA")
    }
    runs, loops, unrolled = [1] * len(code), set(), 1
    for end, start in ((i, j) for i, j in jumps.items() if j < i and code[i][0]):
        # A class is one load. A loop with several was unrolled, and the next takes what it leaves.
        loads = max(1, sum(text.startswith(("LDG", "LDS")) for _, text in code[start:end]))
        remainder = unrolled > 1 and loads == 1
        runs[start : end + 1] = [trips % unrolled if remainder else trips // loads] * (
            end + 1 - start
        )
        loops |= set() if remainder else {end}
        unrolled = loads

    longest: dict[int, tuple[int, int]] = {}  # from each instruction that has a way to the end
    for i, (guarded, instruction) in reversed(list(enumerate(code))):
        ends = instruction.startswith("EXIT")
        following = [i + 1] * (guarded or not (ends or i in jumps)) + [jumps.get(i)]
        ways = [longest[j] for j in following if j in longest] + [(0, 0)] * ends
        if ways and not instruction.startswith(("CALL", "FCHK")):
            length, closed = max(ways)
            longest[i] = length + runs[i], closed + (i in loops)
    return longest[0]
