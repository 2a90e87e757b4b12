"""Mutation testing of the formulas: ``python tools/mutate_formulas.py [FILE ...]``.

mutmut makes the mutants. Its own runner would import torch and derive the oracle anew for each, so
this one forks a process that has done both. A mutant is killed if it breaks the accuracy contract
on inputs from the verification's strategies, fails the tests of edge cases, or fails a further
claim. Needs `os.fork`.
"""

import ast
import gc
import multiprocessing
import os
import signal
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import mutmut
import pytest
from evidential_math.verification import accuracy
from evidential_math.verification.claim import REGISTRY, Settings
from evidential_math.verification.claims.library.closed_forms import CLOSED_FORMS
from evidential_math.verification.numerics import contract, search

from evidential_math import kernels
from evidential_math.special.formula import Formula

LIBRARY = Path(__file__).resolve().parent.parent / "evidential_math"
# The Gamma's measures are a quadrature and no closed form; name their file to mutate it.
TARGETS = [
    *(
        path
        for name in ("formulas", "measures", "penalties", "fusion", "fisher")
        for path in sorted(LIBRARY.rglob(f"*/{name}.py"))
        if path not in (LIBRARY / "families/gamma/measures.py", LIBRARY / "methods/fusion.py")
    ),
    LIBRARY / "special/gamma.py",
    LIBRARY / "special/deviance.py",
]
PYTEST = ["-xq", "--assert=plain", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
EDGE_TESTS = str(LIBRARY.parent / "tests/families/test_edges.py")
# The claims of formulas that are not wholly covered by a closed form with an oracle.
FURTHER_CLAIMS = {
    "gamma/measures.py": [
        f"closed-form.gamma.{name}"
        for name in ("mutual-information", "total-entropy", "aleatoric-entropy")
    ],
    "normal_inverse_wishart/measures.py": ["closed-form.niw.dimensions"],
    "nn/formulas.py": ["method.head.normal", "method.head.poisson"],
    "classes/penalties.py": [
        *("method.bao2021", "method.malinin2018", "method.malinin2019"),
        *("method.chen2024", "method.pandeyyu2023"),
    ],
    "classes/fisher.py": ["method.deng2023"],
    "classes/fusion.py": ["method.han2021", "method.xu2024"],
    "normal_inverse_gamma/fusion.py": ["method.ma2021", "method.term.fusion"],
    "normal_inverse_gamma/penalties.py": [
        *("method.liu2021", "method.oh2022", "method.pandey2023"),
        *("method.amini2020", "method.meinert2023", "method.ye2024", "method.wu2024"),
        *("method.term.evidence-penalty", "method.term.standardized-evidence-penalty"),
    ],
    "normal_inverse_wishart/formulas.py": ["closed-form.niw.dimensions"],
}
BATCHES = 15
CASES = []  # (the lines that a quantity runs, the arguments of `contract.errors`)


def lines_run(function):
    lines = set()

    def trace(frame, event, arg):
        if frame.f_code.co_filename.startswith(str(LIBRARY)):
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return trace

    sys.settrace(trace)
    function()
    sys.settrace(None)
    return lines


def breaks_contract(arguments):
    *inputs, exact = arguments
    return any(e.size > e.bound for e in contract.errors(*inputs, lazy=True, references=exact))


def cases_of(quantity, model, batch):
    for dtype in contract.DTYPES[::-1]:
        rows = [contract.rounded(row, model, dtype) for row in batch]
        yield quantity, model, rows, dtype, contract.exact_results(quantity, model, rows)


def prepare(paths):
    for id in accuracy.functions():
        (quantity, entry), drawn = CLOSED_FORMS[id], []
        search.search(drawn.append, contract.batches(quantity, entry.fuzzed), 0, BATCHES)
        # Hypothesis starts with the simplest inputs, which show least.
        made = (case for batch in drawn[::-1] for case in cases_of(quantity, *batch))
        cases = [next(made)]
        lines = lines_run(lambda cases=cases: breaks_contract(cases[0]))
        if not any(Path(file) in paths for file, _ in lines):
            continue
        cases += made
        if any(map(breaks_contract, cases)):
            sys.exit(f"{id} fails without any mutation")
        CASES.append((lines, cases))


def swap_in(path, source):
    """Run the source in place of a loaded module, and rebind what others imported from it."""
    modules = [m for name, m in sys.modules.items() if name.startswith("evidential_math")]
    (module,) = (m for m in modules if m.__file__ == str(path))
    old = dict(vars(module))
    exec(compile(source, path, "exec"), vars(module))
    replaced = {id(x): vars(module)[name] for name, x in old.items() if not name.startswith("__")}
    for other in modules:
        if other is not module:
            vars(other).update(
                {k: replaced[id(x)] for k, x in vars(other).items() if id(x) in replaced}
            )
            for kind in [x for x in vars(other).values() if isinstance(x, type)]:
                for name, x in list(vars(kind).items()):
                    if isinstance(x, Formula) and id(x) in replaced:
                        setattr(kind, name, replaced[id(x)])


def survives(path, lines, source):
    swap_in(path, source)
    covering = [cases for run, cases in CASES if any((str(path), line) in run for line in lines)]
    covering = covering or [cases for run, cases in CASES if any(f == str(path) for f, _ in run)]
    in_turn = (case for cases in zip(*covering, strict=False) for case in cases)
    claims = (REGISTRY[id] for id in FURTHER_CLAIMS.get("/".join(path.parts[-2:]), ()))
    evidence = (e for claim in claims for e in claim.check(Settings(claim=claim.id)))
    with kernels.use_backend("torch"):
        return (
            not any(map(breaks_contract, in_turn))
            and pytest.main([*PYTEST, EDGE_TESTS]) == 0
            and all(e.holds != (e.about == "control") for e in evidence)
        )


def judge(mutant):
    """Whether the mutant survives, in a process of its own."""
    if (child := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        signal.alarm(600)
        try:
            os._exit(int(survives(*mutant)))
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0  # a time-out counts as surviving


def mutants(path):
    """Each mutant with the lines of its statement; annotations and docstrings have none."""
    source = path.read_text(encoding="utf-8")
    statements = [s for s in ast.walk(ast.parse(source)) if isinstance(s, ast.stmt)]
    for id in mutmut.list_mutations(mutmut.Context(source=source, filename=str(path))):
        mutated, _ = mutmut.mutate(
            mutmut.Context(source=source, filename=str(path), mutation_id=id)
        )
        spans = [range(s.lineno, s.end_lineno + 1) for s in statements]
        line = id.line_number + 1
        yield path, min((s for s in spans if line in s), key=len, default=[line]), mutated


def main():
    paths = [Path(name).resolve() for name in sys.argv[1:]] or TARGETS
    everything = [mutant for path in paths for mutant in mutants(path)]
    mock.patch.object(kernels, "available_backends", return_value=("torch",)).start()
    search.SHRINKING_SECONDS = 0
    prepare(paths)
    for path in paths:
        if not judge((path, [], path.read_text(encoding="utf-8"))):
            sys.exit(f"{path.name} does not pass even unchanged")
    gc.freeze()
    survivors = Counter()
    with multiprocessing.get_context("fork").Pool() as pool:
        for (path, _, source), survived in zip(
            everything, pool.imap(judge, everything), strict=True
        ):
            if survived:
                survivors[path] += 1
                pairs = zip(path.read_text("utf-8").splitlines(), source.splitlines(), strict=False)
                number, line = next((i, b) for i, (a, b) in enumerate(pairs, 1) if a != b)
                print(f"{path.relative_to(LIBRARY)}:{number}: {line.strip()}", flush=True)
    for path, count in Counter(mutant[0] for mutant in everything).items():
        print(f"{path.relative_to(LIBRARY)}: {count - survivors[path]} of {count} killed")
    rate = 1 - survivors.total() / len(everything)
    print(f"{rate:.1%} of {len(everything)} mutants were killed.")
    sys.exit(rate < 0.95)


if __name__ == "__main__":
    main()
