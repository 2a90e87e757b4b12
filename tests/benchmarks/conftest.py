import pytest
from rich.console import Console
from rich.table import Table

ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where to run the benchmarks")


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def record(request, benchmark):
    """Adds a row to the closing table, and to pytest-benchmark's JSON."""

    def add(**row):
        benchmark.extra_info.update(row)
        request.config.stash.setdefault(ROWS, []).append(row)

    return add


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(config):
    if rows := config.stash.get(ROWS, []):
        table = Table(*(name.replace("_", " ") for name in rows[0]), box=None)
        for row in rows:
            table.add_row(*(f"{x:.3g}" if isinstance(x, float) else str(x) for x in row.values()))
        Console(width=140).print(table)
