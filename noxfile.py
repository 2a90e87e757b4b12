"""Every check of the project. Arguments after ``--`` go to the session's main command."""

import runpy
import shutil
import sysconfig
import venv
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

dev = runpy.run_path(str(Path(__file__).with_name("dev.py")))
SOURCES = {
    "evidential_math": "evidential_math",
    "experiments": "evidential_math/experiments",
    "verification": "evidential_math/verification",
}

nox.options.default_venv_backend = "none"  # they all run in the environment of dev.py
nox.options.sessions = ["verify"]


def python(session: nox.Session, *args: str, **env: str) -> None:
    session.run(dev["prepare"](), *args, env=env)


@nox.session
def verify(session: nox.Session) -> None:
    """Give a verdict on every claim and closed form."""
    interpreter = dev["prepare"](everything=False)
    session.run(interpreter, "-m", "evidential_math", "verify", *session.posargs)


@nox.session
def accuracy(session: nox.Session) -> None:
    """Tabulate and plot the errors against mpmath."""
    python(session, "-m", "evidential_math", "accuracy", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, with the examples in the docstrings and the docs."""
    python(session, "-m", "pytest", "-q", "-n", "auto", *session.posargs, OMP_NUM_THREADS="1")


@nox.session(venv_backend="venv")
@nox.parametrize("which", ["oldest", "newest"], ids=["oldest", "newest"])
def versions(session: nox.Session, which: str) -> None:
    """Run the tests on the oldest versions that we declare, or on the newest that pip resolves."""
    project = nox.project.load_toml()["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["dask"]
    pins = [line.replace(">=", "==") for line in declared if which == "oldest"]
    session.install("--quiet", "--no-compile", "--upgrade", "-e", ".[dev]", *pins)
    session.run("pytest", "-q", "-n", "auto", *session.posargs, env={"OMP_NUM_THREADS": "1"})


@nox.session(venv_backend="venv")
def stacks(session: nox.Session) -> None:
    """Run models that return q under third-party tools, and check other libraries' losses."""
    # Without the pins: timm needs a torchvision that was built for its torch.
    session.install("--quiet", "--no-compile", "-e", ".[stacks,bench]", "pytest")
    files = "tests/stacks/third_party.py", "tests/stacks/peers.py"
    session.run("pytest", "-q", *files, *session.posargs)


@nox.session
def mutants(session: nox.Session) -> None:
    """Plant known errors in the library, and require the verification to catch each."""
    python(session, "tools/plant_errors.py", *session.posargs, OMP_NUM_THREADS="1")


@nox.session
def mutation(session: nox.Session) -> None:
    """Run mutmut over the formulas. It takes too long for CI."""
    python(session, "-m", "pip", "install", "--quiet", "mutmut==2.5.1")
    python(session, "tools/mutate_formulas.py", *session.posargs, OMP_NUM_THREADS="1")


@nox.session
def experiments(session: nox.Session) -> None:
    """Run the studies; by default all of them, at the command's default preset."""
    python(session, "-m", "evidential_math", "experiment", *(session.posargs or ["all"]))


@nox.session
def bench(session: nox.Session) -> None:
    """Run the cases of `evidential bench` under pytest-benchmark; `-- -k TEXT` selects some."""
    python(session, "-m", "pip", "install", "--quiet", "-c", "constraints.txt", "-e", ".[bench]")
    files = map(str, sorted(Path("tests/benchmarks").glob("bench_*.py")))
    python(session, "-m", "pytest", "-q", "--benchmark-quiet", *files, *session.posargs)


@nox.session
def gpu(session: nox.Session) -> None:
    """On CUDA: the tests, the verification, the benchmarks and the paper's experiments."""
    device = "--device", session.posargs[0] if session.posargs else "cuda"
    out = "evidential-results/gpu"
    python(session, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "8", OMP_NUM_THREADS="1")
    for command in "verify", "bench":
        python(session, "-m", "evidential_math", command, *device, "--out", f"{out}/{command}")
    study = "all", "--preset", "paper", "--out", f"{out}/experiments"
    python(session, "-m", "evidential_math", "experiment", *study, *device)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and mypy and import-linter on the source."""
    python(session, "-m", "ruff", "check", ".")
    python(session, "-m", "ruff", "format", "--check", ".")
    python(session, "-m", "mypy", *SOURCES)
    with TemporaryDirectory() as folder:  # import-linter reads the package as a wheel lays it out
        for source, target in SOURCES.items():
            shutil.copytree(source, Path(folder, target))
        command = str(Path(dev["prepare"]()).with_name("lint-imports"))
        shutil.copy("pyproject.toml", folder)
        with session.chdir(folder):
            session.run(command, "--no-cache")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual and the API reference into build/docs, with warnings as errors."""
    python(session, "-m", "sphinx", "-q", "-W", "--keep-going", "docs", "build/docs")


@nox.session
def wheel(session: nox.Session) -> None:
    """Build a wheel from the sdist, and run `verify` and `prove` outside the checkout."""
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        session.run(dev["prepare"](), "-m", "build", "--outdir", temporary, silent=True)
        (built,) = folder.glob("*.whl")
        expected = {
            f"{target}/{path.relative_to(source).as_posix()}"
            for source, target in SOURCES.items()
            for path in Path(source).rglob("*")
            if path.suffix in (".py", ".html", ".typed")
        }
        with zipfile.ZipFile(built) as archive:
            shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
        if shipped != expected:
            session.error(f"the wheel and the source differ in {sorted(shipped ^ expected)}")

        # A path file lends the dependencies, but not the editable install of the checkout.
        venv.create(folder / "env")
        shared, fresh = (
            sysconfig.get_path("purelib", "venv", {"base": str(base)})
            for base in (dev["ENVIRONMENT"], folder / "env")
        )
        Path(fresh, "dependencies.pth").write_text(shared)
        fresh_python = dev["interpreter"](folder / "env")
        install = ["install", "--quiet", "--no-deps", "--ignore-installed", str(built)]
        session.run(fresh_python, "-m", "pip", *install)
        with session.chdir(folder):
            command = str(Path(fresh_python).with_name("evidential"))
            session.run(command, "verify", "--quick")
            session.run(command, "prove", "log(x) > digamma(x)")
