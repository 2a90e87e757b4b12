"""Exact arithmetic on fractions of polynomials, in variables and in functions of them."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from flint import fmpq, fmpq_mpoly_ctx

Kind = Literal["positive", "real", "pi", "log", "exp", "root", "psi"]
Expr: TypeAlias = Any  # SymPy's
Polynomial: TypeAlias = Any  # FLINT's
Operand: TypeAlias = "Form | int | fmpq"
_MOST_TERMS, _HIGHEST_DEGREE = 20_000, 500  # nothing can interrupt one of FLINT's operations


class Beyond(Exception):
    """The prover's rules do not reach this far."""


@dataclass(frozen=True, eq=False)
class Atom:
    """A variable, π, or a function of a form. `atom` makes equal ones identical.

    Attributes:
        kind: ``"positive"`` and ``"real"`` are variables.
        argument: That of a function.
        order: The n of ψ⁽ⁿ⁾, which is −1 for lnΓ, or of an n-th root.
        name: A variable's name.
        key: Its name in FLINT. It follows from the rest, so a proof is the same in every process.
    """

    kind: Kind
    argument: "Form | None"
    order: int
    name: str
    key: str = field(repr=False)

    @property
    def inner(self) -> "Form":
        assert self.argument is not None
        return self.argument

    @functools.cached_property
    def form(self) -> "Form":
        context = _context((self.key,))
        return Form(context.gen(0), context.constant(1))

    @functools.cached_property
    def variables(self) -> frozenset["Atom"]:
        return self.argument.variables if self.argument else frozenset([self] * bool(self.name))


_ATOMS: dict[str, Atom] = {}


def atom(kind: Kind, argument: "Form | None" = None, order: int = 0, name: str = "") -> Atom:
    content = f"{kind} {order} {name!r} {argument and argument.text}"
    key = "f" if argument else "v" + name.encode().hex() + "_"
    key += hashlib.blake2b(content.encode(), digest_size=12).hexdigest()
    return _ATOMS.setdefault(key, Atom(kind, argument, order, name, key))


def new_variable(kind: Kind, *forms: "Form", taken: Iterable[str] = ()) -> Atom:
    """One whose name is in none of the forms."""
    used = {*taken, *(x.name for f in forms for x in f.variables)}
    names = (f"{letter}{n or ''}" for n in itertools.count() for letter in "stuvw")
    return atom(kind, name=next(name for name in names if name not in used))


def _context(keys: Iterable[str]) -> Any:
    return fmpq_mpoly_ctx.get(tuple(sorted(keys)), "lex")


@functools.lru_cache(maxsize=1 << 14)
def _atoms(context: Any) -> tuple[Atom, ...]:
    return tuple(_ATOMS[key] for key in context.names())


@functools.lru_cache(maxsize=1 << 14)
def _union(*contexts: Any) -> Any:
    return _context({key for context in contexts for key in context.names()})


def _within(context: Any, p: Polynomial) -> Polynomial:
    if p.context() is context:
        return p
    return context.constant(1) if p.is_one() else p.project_to_context(context)


def _together(*polynomials: Polynomial) -> list[Polynomial]:
    context = _union(*[p.context() for p in polynomials])
    return [_within(context, p) for p in polynomials]


class Form:
    """top/bottom in lowest terms, where both are polynomials in atoms over the rationals.

    Every operation keeps the value wherever its operands are defined. Equal forms are equal
    functions; the converse can fail, which costs proofs and never gives a false one. A form is
    true unless it is 0.
    """

    def __init__(self, top: Polynomial, bottom: Polynomial) -> None:
        """From coprime polynomials of one context; `fraction` takes any."""
        if (absent := top.unused_gens()) and (unused := {*absent} & {*bottom.unused_gens()}):
            context = _context(x.key for x in _atoms(top.context()) if x.key not in unused)
            top, bottom = _within(context, top), _within(context, bottom)
        lead = bottom.leading_coefficient()
        self.top, self.bottom = (top, bottom) if lead == 1 else (top / lead, bottom / lead)
        self.atoms = _atoms(top.context())

    @functools.cached_property
    def text(self) -> str:
        return f"({self.top})/({self.bottom})"

    @functools.cached_property
    def variables(self) -> frozenset[Atom]:
        return frozenset().union(*(x.variables for x in self.atoms))

    @functools.cached_property
    def all_atoms(self) -> tuple[Atom, ...]:
        """Those inside other atoms too, each before any that holds it."""
        inside = (y for x in self.atoms if x.argument for y in x.argument.all_atoms)
        return tuple(dict.fromkeys((*inside, *self.atoms)))

    @property
    def number(self) -> fmpq | None:
        """Its value, if it is rational."""
        return None if self.atoms else self.top.leading_coefficient() if self else fmpq()

    @property
    def numerator(self) -> "Form":
        return polynomial(self.top)

    @property
    def denominator(self) -> "Form":
        return polynomial(self.bottom)

    @functools.cached_property
    def factors(self) -> tuple[fmpq, list[tuple["Form", int]]]:
        """A number and powers of irreducible polynomials, of which it is the product."""
        (c, above), (d, below) = self.top.factor(), self.bottom.factor()
        powers = [*above, *((p, -n) for p, n in below)]
        return c / d, sorted(((polynomial(p), int(n)) for p, n in powers), key=lambda x: x[0].text)

    def collect(self, chosen: Callable[[Atom], bool]) -> dict["Form", "Form"]:
        """The coefficient of each product of the chosen atoms in the top, over the whole bottom."""
        context, mask, groups = self.top.context(), list(map(chosen, self.atoms)), {}  # type: ignore[var-annotated]
        for powers, c in self.top.terms():
            taken = tuple(n * m for n, m in zip(powers, mask, strict=True))
            left = tuple(n * (not m) for n, m in zip(powers, mask, strict=True))
            groups.setdefault(taken, {})[left] = c
        return {
            polynomial(context.from_dict({taken: 1})): fraction(context.from_dict(c), self.bottom)
            for taken, c in groups.items()
        }

    def degree(self, x: Atom) -> int:
        """That of the top in an atom."""
        return int(self.top.degrees()[self.atoms.index(x)]) if x in self.atoms else 0

    def partial(self, x: Atom) -> "Form":
        """The derivative in an atom, with all other atoms held fixed."""
        if x not in self.atoms:
            return ZERO
        top, bottom = self.top, self.bottom
        return fraction(top.derivative(x.key) * bottom - top * bottom.derivative(x.key), bottom**2)

    def replace(self, values: Mapping[Atom, "Form"]) -> "Form":
        """With forms in the place of some of its own atoms, but not inside any atom."""
        if values.keys().isdisjoint(self.atoms):
            return self
        images = [values.get(x, x.form) for x in self.atoms]
        # With y = p/q for each atom, top and bottom are both multiplied by q to y's degree.
        degrees = list(map(max, self.top.degrees(), self.bottom.degrees()))
        sizes = [max(y.top.total_degree(), y.bottom.total_degree()) for y in images]
        _limit(1, sum(map(int.__mul__, map(int, degrees), map(int, sizes))))
        if all(y.bottom.is_one() for y in images):
            tops = _together(*(y.top for y in images))
            return fraction(self.top.compose(*tops), self.bottom.compose(*tops))
        parts = _together(*(y.top for y in images), *(y.bottom for y in images))
        pairs = fmpq_mpoly_ctx.get(("x", len(parts)), "lex")

        def composed(p: Polynomial) -> Polynomial:
            terms = {
                (*powers, *(d - n for d, n in zip(degrees, powers, strict=True))): c
                for powers, c in p.terms()
            }
            return pairs.from_dict(terms).compose(*parts)

        return fraction(composed(self.top), composed(self.bottom))

    def __add__(self, other: Operand) -> "Form":
        other = form(other)
        if not (self and other):
            return self or other
        a, b, c, d = _together(self.top, self.bottom, other.top, other.bottom)
        common = b.gcd(d)
        return fraction(a * (d / common) + c * (b / common), b * (d / common))

    def __mul__(self, other: Operand) -> "Form":
        other = form(other)
        if self is ONE or other is ONE:
            return other if self is ONE else self
        a, b, c, d = _together(self.top, self.bottom, other.top, other.bottom)
        return fraction(a * c, b * d)

    def __pow__(self, n: int) -> "Form":
        if n == 1:
            return self
        top, bottom = (self.top, self.bottom) if n >= 0 else (self.bottom, self.top)
        _limit(1, abs(n) * max(top.total_degree(), bottom.total_degree(), 1) // 2)
        if abs(n) > 2:  # step by step, to stop as soon as it is too long
            return self ** (n // 2) * self ** (n - n // 2)
        return fraction(top ** abs(n), bottom ** abs(n))

    def __neg__(self) -> "Form":
        return Form(-self.top, self.bottom)

    def __sub__(self, other: Operand) -> "Form":
        return self + -form(other)

    def __rsub__(self, other: Operand) -> "Form":
        return -self + other

    def __truediv__(self, other: Operand) -> "Form":
        return self * form(other) ** -1

    def __rtruediv__(self, other: Operand) -> "Form":
        return self**-1 * other

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        return not self.top.is_zero()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


def form(x: Operand) -> Form:
    return x if isinstance(x, Form) else _number(x)


@functools.lru_cache(maxsize=1 << 10, typed=True)
def _number(x: int | fmpq) -> Form:
    return ONE if x == 1 else polynomial(_context(()).constant(x))


def polynomial(p: Polynomial) -> Form:
    return Form(p, p.context().constant(1))


def fraction(top: Polynomial, bottom: Polynomial) -> Form:
    """top/bottom in lowest terms, with no n-th root raised to the power n."""
    if bottom.is_zero():
        raise ZeroDivisionError
    _limit(len(top) + len(bottom), max(top.total_degree(), bottom.total_degree()))
    common = top.gcd(bottom)
    f = Form(top, bottom) if common.is_one() else Form(top / common, bottom / common)
    for i, x in enumerate(f.atoms):
        if x.kind == "root" and max(f.top.degrees()[i], f.bottom.degrees()[i]) >= x.order:
            return _lowered(f.numerator, x) / _lowered(f.denominator, x)
    return f


def _lowered(p: Form, root: Atom) -> Form:
    terms = [
        (divmod(m.degree(root), root.order), c) for m, c in p.collect({root}.__contains__).items()
    ]
    return sum((c * root.inner**whole * root.form**rest for (whole, rest), c in terms), ZERO)


def _limit(terms: int, degree: int) -> None:
    if terms > _MOST_TERMS or degree > _HIGHEST_DEGREE:
        raise Beyond("the formulas grow too long")


ONE = polynomial(_context(()).constant(1))
ZERO, HALF = form(0), form(fmpq(1, 2))
PI = atom("pi").form
