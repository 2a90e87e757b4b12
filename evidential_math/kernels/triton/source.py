"""Writes a graph as the Python source of a Triton kernel.

Every value is a vector with one entry for each thread of the block, so Triton has no layout to
choose and a thread holds one number at a time. A row's threads take its classes in turn, in one
loop for each round of sums and a last one for the gradients. A loop computes again what it needs
of the earlier ones, which keeps the registers independent of K.

As on the CPU, the moderate form of the program runs first. A block in which it meets a saturated
head or a logarithm's special case starts again with the general form.
"""

import dataclasses
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from ..graph import REDUCTIONS, Graph, Node, Signature, ancestors
from . import tiles
from .tiles import IN_PTX

_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "shl": "<<"},
    **{"shr": ">>", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
}
_TEMPLATES = {op: f"{{0}} {symbol} {{1}}" for op, symbol in _SYMBOLS.items()} | {
    "neg": "{0} * -1.0",  # the minus of Triton 3.6 subtracts from 0, which is an instruction more
    "abs": "tl.abs({0})",
    "floor": "tl.floor({0})",
    "sqrt": "tl.sqrt({0})",
    "where": "tl.where({0}, {1}, {2})",
    "fma": "tl.fma({0}, {1}, {2})",
}
_ROUNDED = {"div": "tl.div_rn({0}, {1})", "sqrt": "tl.sqrt_rn({0})"}  # float32's are approximate
_RECIPROCAL = (
    'tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [{}], tl.float32, True, 1)'
)

# A thread to a row suits few classes. For more there is a second kernel, in which a row has one of
# these numbers of threads (its lanes), as an argument says.
LANES = 8, 32, 256
LANES_IN_PLANES = 32  # or one


def threads(shares_rows: bool) -> int:
    """Of a block."""
    return max(LANES) if shares_rows else tiles.THREADS


def tileable(signature: Signature) -> list[int]:
    """The inputs whose classes a kernel loops over, if they lie in rows."""
    in_rows = signature.program.adapter is None and not signature.planes
    return signature.program.per_class if in_rows else []


def _tiles(signature: Signature, contiguous: Collection[int]) -> dict[int, tiles.Tile]:
    """One for each input that can use it, as long as there is room."""
    found, room = {}, tiles.MOST_BYTES
    for i in tileable(signature):
        slot = signature.slots[i]
        if (slot.gradient or i in contiguous) and (room := room - tiles.size(slot.dtype)) >= 0:
            found[i] = tiles.Tile(f"tile{i}", slot.dtype)
    return found


class KernelText:
    """The `parameters` and the `body` of one kernel, and which pointers must be `aligned`.

    The parameters are the values' address, the number of rows, K, a row's lanes and, if the rows
    lie in planes, how many each has. Each input then has its address and strides, or the bits of
    its value if it is uniform, and its gradient's address, with the stride of its planes.

    With ``ptx`` the kernel may hold an NVIDIA instruction, which Triton's interpreter cannot run.
    Few classes then pass through `tiles`: the gradients, and the inputs that are ``contiguous``.
    """

    def __init__(
        self, signature: Signature, shares_rows: bool, contiguous: Collection[int], ptx: bool
    ) -> None:
        self._signature, self._ptx = signature, ptx
        self._shares_rows, self._threads = shares_rows, threads(shares_rows)
        # Triton searches the whole kernel for each `tl.load` and `tl.store`, to choose a layout.
        # With a matrix in each row that takes minutes, so such a kernel writes them in PTX.
        self._raw_access = ptx and len(signature.program.widths) > 1
        self._lanes = "lanes" if shares_rows else "1"
        self._per_class = signature.program.per_class
        self.parameters = ["values", "rows: tl.int64", "classes: tl.int32", "lanes: tl.int32"]
        self.parameters += ["inner: tl.int64"] * signature.planes
        for i, slot in enumerate(signature.slots):
            pointer = [f"x{i}", *[f"plane_stride{i}: tl.int64"] * signature.planes]
            pointer += [f"stride{i}: tl.int64"]
            pointer += [f"class_stride{i}: tl.int64"] * (i in self._per_class)
            self.parameters += [f"x{i}: tl.int64"] if slot.uniform else pointer
            if slot.gradient:
                self.parameters += [f"g{i}", *[f"g_stride{i}: tl.int64"] * signature.planes]
        self._tiles = _tiles(signature, contiguous) if ptx and not shares_rows else {}
        self._filled = [i for i in self._tiles if i in contiguous]
        self.aligned = ["g0"] if signature.interleaved else []
        self.body: list[str] = []
        self._indent = ""
        self._write()

    def _write(self) -> None:
        signature, lanes = self._signature, self._lanes
        self._emit(f"thread = tl.arange(0, {self._threads})")
        height = f"({self._threads} // {lanes})"  # the rows of a block
        self._emit(f"first = tl.program_id(0).to(tl.int64) * {height}")
        # Neighbouring threads take neighbouring memory: a row's classes, or the rows of a plane.
        if signature.planes:
            self._emit(f"lane, place = thread // {height}, first + thread % {height}")
        else:
            self._emit(f"lane, place = thread % {lanes}, first + thread // {lanes}")
        # Spare threads repeat the last row and the last class, so that no load needs a mask.
        self._emit("row = tl.minimum(place, rows - 1)")
        self._emit("leads = (place < rows) & (lane == 0)")
        if signature.planes:
            self._emit("plane = row // inner")
            self._emit("at = row - plane * inner")
        for tile in self._tiles.values():
            self._emit(tile.declaration())

        moderate = dataclasses.replace(signature.program, moderate=True)
        value = self._form(Graph(signature._replace(program=moderate)))
        # A broken assumption makes the block's sum NaN, which saves a reduction of its own.
        kept = f"tl.where(leads, {value}, 0.0)" if signature.total else self._constant(0.0)
        self._emit("held = (margins >= 0) & (tl.abs(sizes) < float('inf')) | (place >= rows)")
        self._emit(f"total = tl.sum(tl.where(held, {kept}, float('nan')))")
        with self._block("if total != total:"):
            value = self._form(Graph(signature))
            if signature.total:
                self._emit(f"total = tl.sum(tl.where(leads, {value}, 0.0))")
        if signature.total:
            self._emit("tl.store(values + tl.program_id(0), total)")

    def _form(self, graph: Graph) -> str:
        """Compute and store the results of one form of the program. Returns the value's name."""
        bits = 8 * graph.dtype.itemsize
        self._types = {"float": f"tl.float{bits}", "int": f"tl.int{bits}", "bool": "tl.int1"}
        self._templates = _TEMPLATES | _ROUNDED if bits == 32 else _TEMPLATES
        self._names: dict[int, str] = {}  # of the nodes that are in scope
        self._reciprocals: dict[str, str] = {}
        self._checked: set[tuple[str, int]] = set()
        self._divides_itself = self._ptx and graph.moderate and bits == 32
        if graph.moderate:
            self._emit(f"sizes = {self._constant(0.0)}")
            self._emit(f"margins = {self._constant(0, 'int')}")
        for i in self._filled:  # for each form anew, since the gradients take their place
            self._emit(self._tiles[i].fill(f"x{i}"))
        if self._filled:
            self._emit("tl.debug_barrier()")
        nodes = graph.schedule()
        for stage in range(1, max(n.stage for n in nodes) + 1):
            self._reduce([n for n in nodes if n.op in REDUCTIONS and n.stage == stage])
        if of_classes := {i: n for i, n in graph.gradients.items() if i in graph.looped}:
            with self._class_loop(list(of_classes.values())) as (k, counts):
                for i, node in of_classes.items():
                    if i in self._tiles:
                        self._emit(self._tiles[i].store(k, self._names[node.number]))
                    else:
                        self._store(self._gradient_at(i, k, "classes"), node, counts)
        if emptied := [i for i in of_classes if i in self._tiles]:
            self._emit("tl.debug_barrier()")
            for i in emptied:
                self._emit(self._tiles[i].empty(f"g{i}"))

        of_rows = {i: n for i, n in graph.gradients.items() if i not in of_classes}
        self._compute([graph.value, *of_rows.values()])
        for i, entries in graph.entries.items():
            for j, node in enumerate(entries):
                self._compute([node])
                self._store_gradient(i, self._gradient_at(i, j, len(entries)), node)
        if columns := [of_rows.pop(i) for i in range(self._signature.interleaved) if i in of_rows]:
            self._store_columns([self._names[node.number] for node in columns])
        for i, node in of_rows.items():
            self._store_gradient(i, self._gradient_at(i), node)
        if not self._signature.total:
            self._store("values + row", graph.value, "leads")
        return self._names[graph.value.number]

    def _store(self, address: str, node: Node, mask: str) -> None:
        self._emit(f"tl.store({address}, {self._names[node.number]}, mask={mask})")

    def _gradient_at(self, i: int, k: int | str = 0, width: int | str = 1) -> str:
        if self._signature.planes:
            return f"g{i} + plane * g_stride{i} + at + {k} * inner"
        return f"g{i} + row * {width} + {k}"

    def _store_gradient(self, i: int, address: str, node: Node) -> None:
        if not self._raw_access:
            return self._store(address, node, "leads")
        kind, suffix, register = IN_PTX[self._signature.slots[i].dtype]
        # It needs no mask: a spare thread writes the last row's values once more.
        code = f'"st.global.{suffix} [$1], $2;", "=r,l,{register}"'
        operands = f"({address}).to(tl.int64), {self._names[node.number]}.to({kind})"
        self._emit(f"tl.inline_asm_elementwise({code}, [{operands}], tl.int32, False, 1)")

    def _store_columns(self, names: list[str]) -> None:
        """A row's 2 or 4 gradients lie side by side, and are stored by one instruction."""
        count = len(names)
        joined = (
            "tl.join({}, {})" if count == 2 else "tl.join(tl.join({0}, {2}), tl.join({1}, {3}))"
        )
        block = f"tl.reshape({joined.format(*names)}, ({self._threads}, {count}))"
        address = f"g0 + place[:, None] * {count} + tl.arange(0, {count})[None, :]"
        self._emit(f"tl.store({address}, {block}, mask=leads[:, None])")

    def _reduce(self, reductions: list[Node]) -> None:
        """One loop over the classes, for sums and maxima that do not depend on each other."""
        starts = [0.0 if node.op == "class_sum" else -math.inf for node in reductions]
        running = [self._let(self._constant(start)) for start in starts]
        # A thread with a row to itself adds few terms. Longer sums keep their rounding errors.
        errors = {
            node.number: self._let(self._constant(0.0))
            for node in reductions
            if node.op == "class_sum" and self._shares_rows
        }
        with self._class_loop([node.args[0] for node in reductions]) as (_, counts):
            for node, old in zip(reductions, running, strict=True):
                term = self._names[node.args[0].number]
                if node.op == "class_max":
                    self._emit(f"{old} = tl.where({term} > {old}, {term}, {old})")
                elif not self._shares_rows:
                    self._emit(f"{old} += {term}")
                else:  # Knuth's two-sum
                    term = self._let(f"tl.where({counts}, {term}, 0.0)")
                    new = self._let(f"{old} + {term}")
                    added = self._let(f"{new} - {old}")
                    lost = f"({old} - ({new} - {added})) + ({term} - {added})"
                    self._emit(f"{errors[node.number]} += {lost}")
                    self._emit(f"{old} = {new}")
        for node, name in zip(reductions, running, strict=True):
            self._names[node.number] = name
            if error := errors.get(node.number):  # it is NaN if the sum has overflowed
                self._emit(f"{name} = tl.where({error} == {error}, {name} + {error}, {name})")
        choices = (LANES_IN_PLANES,) if self._signature.planes else LANES
        for lanes in choices if self._shares_rows else ():
            with self._block(f"if lanes == {lanes}:"):
                for node in reductions:
                    self._join_lanes(node, lanes)

    def _join_lanes(self, node: Node, lanes: int) -> None:
        """Give each of a row's threads the sum or the maximum over all of them."""
        name, shape = self._names[node.number], (self._threads // lanes, lanes)
        shape, axis = (shape[::-1], 0) if self._signature.planes else (shape, 1)
        function = node.op.replace("class_", "tl.")
        whole = f"{function}(tl.reshape({name}, {shape}), {axis}, keep_dims=True)"
        self._emit(f"{name} = tl.reshape(tl.broadcast_to({whole}, {shape}), ({self._threads},))")

    @contextmanager
    def _class_loop(self, roots: list[Node]) -> Iterator[tuple[str, str]]:
        """Computes the roots for each class. Gives the class, and whether the thread has one."""
        self._compute([node for node in self._missing(roots) if not node.per_class])
        for node in self._missing(roots):
            if self._divides_itself and node.op == "div" and not node.args[1].per_class:
                self._reciprocal(node.args[1])
        outside, start = dict(self._names), self._let("tl.full((), 0, tl.int32)")
        more = self._let("tl.full((), 1, tl.int1)")
        with self._block(f"while {more}:"):
            k = self._let(f"{start} + lane")
            self._k = self._let(f"tl.minimum({k}, classes - 1)") if self._shares_rows else k
            self._compute(roots)
            yield self._k, "leads" if k == self._k else f"(place < rows) & ({k} < classes)"
            self._emit(f"{start} += {self._lanes}")
            self._emit(f"{more} = {start} < classes")
        self._names = outside

    def _missing(self, roots: list[Node]) -> list[Node]:
        return ancestors(roots, lambda node: node.number in self._names)

    def _compute(self, roots: list[Node]) -> None:
        for node in self._missing(roots):
            operands = [self._names[arg.number] for arg in node.args]
            if node.op == "assume":
                self._check(node, "margins |= {0}", operands[1])
                self._names[node.number] = operands[0]
            elif node.op == "div" and self._divides_itself:
                self._names[node.number] = self._quotient(node, *operands)
            else:
                self._names[node.number] = self._let(self._expression(node, operands))

    def _quotient(self, node: Node, a: str, b: str) -> str:
        """a/b by the steps of CUDA's own correctly rounded division, but with no branch.

        That division tests its operands, takes a slow path for extreme ones and for a = 0, and
        shares nothing between quotients with one divisor. Here `sizes` stops being finite if b
        is 0, subnormal or above 1e19, or if a/b is not finite, and the general form takes over.
        """
        reciprocal = self._reciprocal(node.args[1])
        first = self._let(f"{a} * {reciprocal}")
        quotient = self._let(f"tl.fma({reciprocal}, tl.fma({b} * -1.0, {first}, {a}), {first})")
        self._check(node, "sizes += {0}", quotient)
        return quotient

    def _reciprocal(self, divisor: Node) -> str:
        """1/b, from the hardware's estimate and one step of Newton's method."""
        b = self._names[divisor.number]
        if b not in self._reciprocals:
            rough = self._let(_RECIPROCAL.format(b))
            error = f"tl.fma({b} * -1.0, {rough}, {self._constant(1.0)})"
            self._reciprocals[b] = self._let(f"tl.fma({rough}, {error}, {rough})")
            self._check(divisor, "sizes = tl.fma({0}, {0}, sizes)", b)
        return self._reciprocals[b]

    def _check(self, node: Node, line: str, name: str) -> None:
        """Test an assumption, unless an earlier loop over the classes has."""
        if (line, node.number) not in self._checked:
            self._checked.add((line, node.number))
            self._emit(line.format(name))

    def _expression(self, node: Node, operands: list[str]) -> str:
        kind = self._types[node.kind]
        match node.op:
            case "input":
                return self._load(int(node.data))
            case "entry":
                i, j = node.data
                return self._load(i, str(j))
            case "constant":
                return self._constant(node.data, node.kind)
            case "class_index":
                return f"{self._k}.to({kind})"
            case "class_count":
                return self._spread(f"classes.to({kind})")
            case "bitcast":
                return f"{operands[0]}.to({kind}, bitcast=True)"
        return self._templates[node.op].format(*operands)

    def _load(self, i: int, entry: str = "") -> str:
        kind = self._types["float"]
        if self._signature.slots[i].uniform:
            return self._spread(f"x{i}.to(tl.int64).to(tl.float64, bitcast=True).to({kind})")
        if i in self._filled:
            return f"{self._tiles[i].load(self._k)}.to({kind})"
        row = f"plane * plane_stride{i} + at" if self._signature.planes else "row"
        address = f"x{i} + {row} * stride{i}"
        if i in self._per_class:
            address += f" + {entry or self._k + '.to(tl.int64)'} * class_stride{i}"
        if not self._raw_access:
            return f"tl.load({address}).to({kind})"
        stored, suffix, register = IN_PTX[self._signature.slots[i].dtype]
        code = f'"ld.global.{suffix} $0, [$1];", "={register},l", [({address}).to(tl.int64)]'
        return f"tl.inline_asm_elementwise({code}, {stored}, True, 1).to({kind})"

    def _constant(self, value: float, kind: str = "float") -> str:
        text = repr(value) if math.isfinite(value) else f"float('{value}')"
        return f"tl.full(({self._threads},), {text}, {self._types[kind]})"

    def _spread(self, scalar: str) -> str:
        return f"tl.broadcast_to({scalar}, ({self._threads},))"

    def _let(self, expression: str) -> str:
        name = f"v{len(self.body)}"
        self._emit(f"{name} = {expression}")
        return name

    def _emit(self, line: str) -> None:
        self.body.append(self._indent + line)

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._emit(head)
        outer, self._indent = self._indent, self._indent + "    "
        yield
        self._indent = outer
