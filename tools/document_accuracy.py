"""Rewrites the table and the plot of docs/accuracy.md from a run of ``evidential accuracy``.

python tools/document_accuracy.py evidential-results/accuracy/results.json
"""

import json
import re
import sys
from pathlib import Path

import matplotlib
from pages import DOCS, fill, markdown

from evidential_math._reporting import page

# A function belongs to the first group whose pattern is in its name.
GROUPS = {
    "NLL losses": r"(inner|outer)-nll(-soft)?$",
    "NLL losses with entropy": r"nll-entropy$",
    "squared losses": r"-squared",
    "entropy": r"\.entropy$",
    "KL divergence": r"\.kl$",
    "density": r"density",
    "moments and conjugate update": r"\.(mean|variance|posterior|predictive-moments)$",
    "measures": r"mutual|-entropy|pairwise|pseudo|vacuity|decomposition",
    "terms of the methods": "",
}
COLUMNS = [(dtype, part) for dtype in ("float32", "float64") for part in ("value", "gradient")]


def main(path: str) -> None:
    document = json.loads(Path(path).read_bytes())
    worst = {group: dict.fromkeys(COLUMNS, 0.0) for group in GROUPS}
    for row in document["errors"]:
        own = next(worst[name] for name, x in GROUPS.items() if re.search(x, row["function"]))
        own[row["dtype"], row["part"]] = max(own[row["dtype"], row["part"]], row["max"])
    header = ["Functions, over all families", *map(" ".join, COLUMNS)]
    rows = [[group, *(f"{x:.1f}" for x in own.values())] for group, own in worst.items()]
    fill("accuracy.md", lambda _: markdown(header, rows))

    titles = {0: "NIG inner loss", 2: "Dirichlet entropy"}
    panels = [document["comparisons"][i]["plot"][0] | {"title": x} for i, x in titles.items()]
    with matplotlib.rc_context(page.STYLE):
        page.draw(panels).savefig(DOCS / "figures/accuracy.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
