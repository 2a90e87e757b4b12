"""Measure the time and the memory of reading, auditing and predicting, for docs/tables.md."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from pages import fill, markdown

# Each step runs in a process of its own, which prints the processor time that the step took.
PROGRAM = """
import sys, time, pandas
from evidential_math import cli
from evidential_math.audit.table import Audit, read_table
start = time.process_time()
{}
print(time.process_time() - start)
"""
COMMAND = "cli.app('{}'.split(), standalone_mode=False)"
STEPS = {
    "nothing": "pass",
    "`pandas.read_csv`": "pandas.read_csv('t.csv')",
    "`read_table`": "read_table('t.csv')",
    "`evidential audit`": COMMAND.format("audit t.csv --target y --save-remedy r.npz"),
    "`evidential predict`": COMMAND.format("predict r.npz t.csv --out p.csv"),
}
SIZES = 10_000, 100_000


def write_table(rows: int, path: Path) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 20))
    frame = pd.DataFrame(np.where(rng.uniform(size=x.shape) < 0.03, np.nan, x)).add_prefix("x")
    frame["kind"], frame["site"] = rng.choice(list("abcde"), (2, rows))
    frame["y"] = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=rows)
    frame.round(5).to_csv(path, index=False)


def cost(step: str, folder: str) -> str:
    command, env = (
        [sys.executable, "-c", PROGRAM.format(step)],
        os.environ | {"OMP_NUM_THREADS": "1"},
    )
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as child:
        seconds = float(child.stdout.read().split()[-1])
        kilobytes = os.wait4(child.pid, 0)[2].ru_maxrss
    return f"{seconds:.{2 if seconds < 1 else 1}f} s, {kilobytes / 1000:.0f} MB"


def main() -> None:
    columns = []
    for rows in SIZES:
        with TemporaryDirectory() as folder:
            write_table(rows, Path(folder, "t.csv"))
            columns.append([cost(step, folder) for step in STEPS.values()])
    header = ["Step", *(f"{rows:,} rows" for rows in SIZES)]
    fill("tables.md", lambda _: markdown(header, zip(STEPS, *columns, strict=True)))


if __name__ == "__main__":
    main()
