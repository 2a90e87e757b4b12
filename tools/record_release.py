"""Records what a release promises to keep: ``python tools/record_release.py FOLDER``.

Run it with the Python of the release's editable install, and name a new folder in
``tests/released``. ``test_released.py`` there holds all later code to it.
"""

import ast
import contextlib
import importlib
import inspect
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import typer
from evidential_math.experiments.audit import Remedy, audit

import evidential_math as em
from evidential_math import cli

VERIFY = ["verify", "appendix-f.bijection", "--quick", "--out", "verify"]
ACCURACY = ["accuracy", "--quick", "--out", "accuracy"]
TABLE = pd.DataFrame({"x": range(0, 160, 2), "kind": list("abcd") * 20, "y": list("uuvvw") * 16})


def examples(checkout: Path) -> dict[str, list[str]]:
    """The lines of the Python blocks of each page of the manual."""
    pages = [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    block = re.compile(r"^```python\n(.*?)^```", re.S | re.M)
    code = {page.name: "".join(block.findall(page.read_text("utf-8"))) for page in pages}
    return {name: text.splitlines() for name, text in code.items() if text}


def run(page: str, lines: list[str]) -> None:
    exec(compile("\n".join(lines), page, "exec"), {"__name__": "example"})


def public_names(checkout: Path) -> Iterator[str]:
    """``module:name`` for all in the API reference, and for each import of an example."""
    for module in re.findall(r"automodule:: (\S+)", (checkout / "docs/api.md").read_text("utf-8")):
        yield from (f"{module}:{name}" for name in importlib.import_module(module).__all__)
    for lines in examples(checkout).values():
        for node in ast.walk(ast.parse("\n".join(lines))):
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith(em.__name__):
                yield from (f"{node.module}:{alias.name}" for alias in node.names)


def signature(function: Any) -> str:
    """The arguments with their defaults, separated by " | ", with a "*" before the keywords."""
    found = inspect.signature(function).parameters.values()
    words = [re.sub("<.*>", "<object>", str(x.replace(annotation=x.empty))) for x in found]
    positional = sum(x.kind < x.KEYWORD_ONLY for x in found)
    return " | ".join([*words[:positional], "*", *words[positional:]])


def describe(name: str) -> dict[str, str | None]:
    """The signature of a public object, and of the members that we define if it is a class."""
    module, attribute = name.split(":")
    value = getattr(__import__(module, fromlist=[attribute]), attribute)
    found = {name: value}
    if isinstance(value, type):
        ours = [base for base in value.__mro__ if base.__module__.startswith(em.__name__)]
        members = {m for base in ours for m in (*vars(base), *inspect.get_annotations(base))}
        members = {m for m in members if not m.startswith("_") or m == "__call__"}
        found |= {f"{name}.{m}": getattr(value, m, None) for m in sorted(members)}
        found[name] = value if hasattr(value, "_fields") else value.__init__
    functions = {key for key, x in found.items() if inspect.isfunction(inspect.unwrap(x))}
    functions |= {key for key, x in found.items() if inspect.ismethod(x) or hasattr(x, "_fields")}
    return {key: signature(x) if key in functions else None for key, x in found.items()}


def flags() -> dict[str, str]:
    """Each option of each subcommand, and each argument by its position."""
    found = {}
    for name, command in typer.main.get_command(cli.app).commands.items():
        for position, x in enumerate(command.params):
            about = "required" if x.required else f"default {x.default}"
            about += ", repeatable" * (x.multiple or x.nargs < 0)
            about += ", without a value" * getattr(x, "is_flag", False)
            for flag in x.opts if x.param_type_name == "option" else [position]:
                found[f"{name} {flag}"] = about
    return found


def objects() -> dict[str, tuple[Any, tuple[Any, ...], dict[str, Any]]]:
    """Every head in a model, every family and every method, each with arguments for `results`."""
    density = torch.distributions.MultivariateNormal(torch.zeros(2), torch.eye(2))
    required = {"in_features": 2, "classes": 3, "dimensions": 2, "family": em.Gamma}
    required |= {"density": density, "densities": [density] * 3, "class_counts": [5, 6, 7]}
    required |= {"target_mean": [0.0, 1.0], "target_variance": [1.0, 2.0], "diagonal": True}
    required |= {"p": 4, "power": 2, "regularizer_weight": 0.1, "mae_weight": 1, "ood_weight": 0.1}
    required |= {"uncertainty_weight": 0.1, "squared_weight": 0.1}

    def make(kind: type, **options: Any) -> Any:
        names = inspect.signature(kind).parameters.items()
        given = {n: required[n] for n, x in names if x.default is x.empty and n in required}
        return kind(**given | options)

    def classes(module: Any, base: type) -> list[Any]:
        public = map(vars(module).get, module.__all__)
        return [x for x in public if isinstance(x, type) and x is not base]

    found, members, x = {}, {}, torch.randn(4, 2)
    for kind in classes(em.nn, em.nn.Head):
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), make(kind))
        q = model(x)
        y = (q.predictive() if isinstance(q, em.Family) else q).sample()
        found[kind.__name__] = model, (x, y), {}
        if kind.__name__ == f"{(name := type(q).__name__)}Head" and isinstance(q, em.Family):
            head = make(kind, in_features=None)
            members[type(q)] = q = head(raw := torch.randn(4, head.raw_features))
            names = inspect.signature(type(q)).parameters.keys() & q.arg_constraints.keys()
            plain = type(q)(**{n: getattr(q, n) for n in names - {"scale_tril"}})
            found[name], found[f"{name} from a head"] = (plain, (y,), {}), (q, (y,), {})
            # In float32, softplus and exp of these raw outputs underflow or overflow.
            for activation in "softplus", "exp":
                saturated = make(kind, in_features=None, activation=activation)(110 * raw.sign())
                found[f"{name} from a saturated {activation} head"] = saturated, (y,), {}
    for kind in classes(em.methods, em.methods.Method):
        q = next(q for q in reversed(members.values()) if isinstance(q, kind.families))
        inputs = {"epoch": 3, "step": 3000, "ood": q, "distance": x[:, 0].abs()}
        inputs["log_evidence"] = x[:, 1]
        taken = inputs.keys() & inspect.signature(kind.compose).parameters.keys()
        taken |= {"epoch"} if hasattr(kind, "annealing_epochs") else set()
        arguments = [q, q] if kind.takes_views else q, *found[type(q).__name__][1]
        found[kind.__name__] = make(kind), arguments, {n: inputs[n] for n in taken}
    return found


def results(saved: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What a model, a family or a method computes."""
    if isinstance(saved, em.methods.Method):
        return saved(*arguments, **keywords)
    *x, y = arguments
    q = saved(*x) if x else saved
    if not isinstance(q, em.Family):
        return q.log_prob(y)
    losses = [loss(q, y, reduction="none") for loss in (em.inner_loss, em.outer_loss)]
    return [*losses, q.entropy(), q.mean]


def state_dict_shapes(cases: dict[str, Any]) -> dict[str, dict[str, list[int]]]:
    modules = {name: x for name, (x, *_) in cases.items() if isinstance(x, torch.nn.Module)}
    return {n: {k: list(v.shape) for k, v in x.state_dict().items()} for n, x in modules.items()}


def predictions(stored: Path) -> dict[str, Any]:
    """The mean and the entropy that each saved remedy predicts at a few inputs."""
    numeric, labelled = (Remedy.load(stored / name) for name in ("remedy.npz", "labelled.npz"))
    found = {
        "Distilled": em.reference.Distilled.load(stored / "model.npz")(torch.ones(1, 1)),
        "Remedy": numeric.predict(pd.DataFrame(20.0, range(1), numeric.columns)),
        "Remedy with labels": labelled.predict(TABLE[:4]),
    }
    return {name: [q.mean.tolist(), q.entropy().tolist()] for name, q in found.items()}


def shortened(x: Any) -> Any:
    """A JSON document with only the first item of each list."""
    if isinstance(x, dict):
        return {key: shortened(item) for key, item in x.items()}
    return [shortened(item) for item in x[:1]] if isinstance(x, list) else x


def record(folder: Path) -> None:
    checkout, stored = Path(em.__file__).parents[1], folder.resolve() / "stored"
    folder.mkdir(parents=True)  # a release is recorded once
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
        for arguments in VERIFY, ACCURACY:
            cli.app(arguments, standalone_mode=False)
        for page, lines in examples(checkout).items():
            run(page, lines)
        audit(TABLE, "y", members=10, epochs=5, entropy_weights=[]).remedy.save("labelled.npz")
        for path in Path().rglob("results.json"):
            path.write_text(json.dumps(shortened(json.loads(path.read_text())), indent=1) + "\n")
        shutil.copytree(".", stored, ignore=shutil.ignore_patterns(".*", "*.html", "figures"))

    torch.manual_seed(0)
    cases = objects()
    distilled = em.reference.Distilled.load(stored / "model.npz")
    cases["Distilled"] = distilled, (torch.ones(1, 1), torch.ones(1)), {}
    with torch.no_grad():
        saved = {name: (case, results(*case)) for name, case in cases.items()}
    torch.save(saved, folder / "whole.pt")
    promised = {
        "signatures": {k: v for name in public_names(checkout) for k, v in describe(name).items()},
        "flags": flags(),
        "state_dicts": state_dict_shapes(objects()),
        "predictions": predictions(stored),
        "examples": examples(checkout),
    }
    text = json.dumps(promised, indent=1, ensure_ascii=False)
    (folder / "promised.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
