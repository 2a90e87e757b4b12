"""Runs nox on a machine that has only Python: ``python dev.py -s tests`` is ``nox -s tests``.

It also makes the one environment that all nox sessions share, so that torch installs once. That
starts with what the verification needs, and gets the rest when another session first asks for it.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".nox" / "shared"
_FOR_TABLES = ("pandas", "scikit-learn", "pyarrow", "openpyxl")


def interpreter(environment: Path) -> str:
    return str(environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def requirements(everything: bool) -> list[str]:
    """What to install for the verification, or for every session."""
    import tomllib  # not at the top, so that an old Python gets to its message

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    if everything:
        return project["dependencies"] + project["optional-dependencies"]["dev"]
    return ["nox", *(x for x in project["dependencies"] if not x.startswith(_FOR_TABLES))]


def prepare(everything: bool = True) -> str:
    """The shared environment's Python, after installing whatever is missing or has changed."""
    declared = b"".join(
        (ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")
    )
    wanted = hashlib.sha256(declared + f"{ROOT}{sys.version}".encode()).hexdigest()
    python = interpreter(ENVIRONMENT)
    steps = {"verification": requirements(False), "project": ["--no-deps", "-e", "."]}
    for step, arguments in (steps | ({"tools": requirements(True)} if everything else {})).items():
        stamp = ENVIRONMENT / f"installed-{step}"
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing into {ENVIRONMENT} ({step}); this can take minutes.", flush=True)
            if not Path(python).exists():
                venv.create(ENVIRONMENT, with_pip=True)
            install = ["install", "--quiet", "--no-compile", "-c", "constraints.txt", *arguments]
            subprocess.run([python, "-m", "pip", *install], cwd=ROOT, check=True)
            stamp.write_text(wanted)
    return python


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("evidential-math needs Python 3.11 or newer.")
    # Compiled kernels stay in the checkout, and each session leaves them to the next.
    os.environ.setdefault("EVIDENTIAL_MATH_CACHE_DIR", str(ROOT / ".nox" / "cache"))
    # pip would compile thousands of files that never load, so Python keeps those that do.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    nox = [prepare(everything=False), "-m", "nox", *sys.argv[1:]]
    sys.exit(subprocess.run(nox, cwd=ROOT).returncode)
