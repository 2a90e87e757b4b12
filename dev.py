"""Runs nox on a machine that has only Python: ``python dev.py -s tests`` is ``nox -s tests``.

It also makes the one environment that all nox sessions share, so that torch installs once.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".nox" / "shared"


def interpreter(environment: Path) -> str:
    return str(environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def prepare() -> str:
    """The shared environment's Python, after installing whatever has changed."""
    declared = b"".join(
        (ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")
    )
    wanted = hashlib.sha256(declared + f"{ROOT}{sys.version}".encode()).hexdigest()
    stamp, python = ENVIRONMENT / "installed", interpreter(ENVIRONMENT)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing into {ENVIRONMENT}; the first time takes a few minutes.", flush=True)
        if not Path(python).exists():
            venv.create(ENVIRONMENT, with_pip=True)
        install = ["install", "--quiet", "--no-compile", "-c", "constraints.txt", "-e", ".[dev]"]
        subprocess.run([python, "-m", "pip", *install], cwd=ROOT, check=True)
        stamp.write_text(wanted)
    return python


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("evidential-math needs Python 3.11 or newer.")
    sys.exit(subprocess.run([prepare(), "-m", "nox", *sys.argv[1:]], cwd=ROOT).returncode)
