"""Reads a compiled kernel's machine code (SASS) with the tools that Triton ships."""

import heapq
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
    """The cost of a kernel whose loops each run so many times."""
    usage = _read(knobs.nvidia.cuobjdump, "-res-usage", kernel)
    registers, stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
    return Cost(
        registers, stack, *_ordinary_path(_read(knobs.nvidia.nvdisasm, "-c", kernel), trips)
    )


def _ordinary_path(text: str, trips: int) -> tuple[int, int]:
    """The instructions and the loops on the shortest way through a kernel.

    Our kernels branch only to loop, and to enter the program's general form or a division's slow
    case. Ordinary inputs enter neither, so theirs is the shortest way that calls no subroutine.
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
    loops = {i: range(target, i + 1) for i, target in jumps.items() if target < i and code[i][0]}

    frontier, seen = [(0, 0, 0)], set()
    while True:
        length, i, closed = heapq.heappop(frontier)
        guarded, instruction = code[i]
        if i in seen or (instruction.startswith("CALL") and not guarded):
            continue
        seen.add(i)
        length += trips if any(i in loop for loop in loops.values()) else 1
        if instruction.startswith("EXIT"):
            return length, closed
        following = [i + 1] if guarded or i not in jumps else []
        for j in following + ([jumps[i]] if i in jumps else []):
            heapq.heappush(frontier, (length, j, closed + (i in loops)))
