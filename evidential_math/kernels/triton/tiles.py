"""Passes a block's rows of few classes through shared memory, so that memory is used without gaps.

Threads that each read their own row touch addresses K apart, and a warp's access then takes up to
32 sectors of 32 bytes where 4 would hold its values. A tile is a copy of the block's rows. The
threads fill it with neighbouring values, replace their own row by its gradient, and write it out as
they read it. Triton has no word for shared memory, so these steps are written in PTX.
"""

import torch

FEW_CLASSES = 16
THREADS = 128  # of a block that has a row in each
_BANKS = 32  # a gap after so many values puts the rows' k-th classes into different banks
_STEP = THREADS + THREADS // _BANKS
MOST_BYTES = 40 << 10  # a kernel may declare 48 KiB, and Triton's sums need some

# A type's names in Triton and in PTX, and the letter of its registers.
IN_PTX = {
    torch.float32: ("tl.float32", "f32", "f"),
    torch.float64: ("tl.float64", "f64", "d"),
    torch.int64: ("tl.int64", "b64", "l"),
}


def _ptx(lines: list[str], constraints: str, operands: str, result: str = "tl.int32") -> str:
    """The call that runs these lines in each thread, in its place among the others."""
    code = "\n".join(lines)
    return f"tl.inline_asm_elementwise({code!r}, '{constraints}', [{operands}], {result}, False, 1)"


def size(dtype: torch.dtype) -> int:
    """The bytes of a tile."""
    return FEW_CLASSES * _STEP * dtype.itemsize


class Tile:
    """Lines of a kernel that has ``thread``, ``classes``, its ``first`` row, and ``rows``."""

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        self._name, self._dtype, self._bytes = name, dtype, dtype.itemsize
        self._kind, self._suffix, self._register = IN_PTX[dtype]

    def declaration(self) -> str:
        name = self._name
        lines = [f".shared .align 8 .b8 {name}[{size(self._dtype)}];", f"mov.u32 $0, {name};"]
        return f"{name} = {_ptx(lines, '=r,r', 'thread')}"

    def load(self, k: str) -> str:
        """Class k of the thread's row."""
        code, address = f"ld.shared.{self._suffix} $0, [$1];", self._at(f"thread * classes + {k}")
        return _ptx([code], f"={self._register},r", address, self._kind)

    def store(self, k: str, value: str) -> str:
        code, address = f"st.shared.{self._suffix} [$1], $2;", self._at(f"thread * classes + {k}")
        return _ptx([code], f"=r,r,{self._register}", f"{address}, {value}.to({self._kind})")

    def fill(self, array: str) -> str:
        """Copy from a contiguous array. No load waits for another, and spare rows get zeros."""
        load = "mov.b{bits} {value}, 0;\n{if_inside} ld.global.b{bits} {value}, {in_array};"
        return self._copy(array, load, "st.shared.b{bits} {in_tile}, {value};")

    def empty(self, array: str) -> str:
        store = "{if_inside} st.global.b{bits} {in_array}, {value};"
        return self._copy(array, "ld.shared.b{bits} {value}, {in_tile};", store)

    def _copy(self, array: str, *steps: str) -> str:
        """Each thread takes the steps for every 128th value of the block."""
        bits = 8 * self._bytes
        lines = ["{", ".reg .pred %inside;", f".reg .b{bits} %value<{FEW_CLASSES}>;"]
        lines += [
            step.format(
                bits=bits,
                value=f"%value{j}",
                in_array=f"[$1+{j * THREADS * self._bytes}]",
                in_tile=f"[$2+{j * _STEP * self._bytes}]",
                if_inside=f"setp.gt.s32 %inside, $3, {j * THREADS};\n@%inside",
            )
            for step in steps
            for j in range(FEW_CLASSES)
        ]
        start = f"({array} + first * classes + thread).to(tl.int64)"
        left = f"tl.minimum(rows - first, {THREADS}).to(tl.int32) * classes - thread"
        return _ptx([*lines, "}"], "=r,l,r,r", f"{start}, {self._at('thread')}, {left}")

    def _at(self, index: str) -> str:
        gaps = f"(({index}) >> {_BANKS.bit_length() - 1})"
        return f"{self._name} + ({index} + {gaps}) * {self._bytes}"
