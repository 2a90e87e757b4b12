"""Rewrites the errors and their plot in docs/performance.md, from ``evidential accuracy``.

python tools/document_accuracy.py evidential-results/accuracy/results.json
"""

import json
import sys
from pathlib import Path

import matplotlib
from pages import DOCS, fill, markdown

from evidential_math._reporting import page

PARTS = "value", "gradient"


def main(path: str) -> None:
    document = json.loads(Path(path).read_bytes())

    def worst(*cell: str) -> float:
        return max(x["max"] for x in document["errors"] if (x["dtype"], x["part"]) == cell)

    rows = [[x, *(f"{worst(x, part):.1f}" for part in PARTS)] for x in ("float32", "float64")]
    fill("performance.md", {"errors": markdown(["Dtype", "Value", "Gradient"], rows)})

    titles = {0: "NIG inner loss", 2: "Dirichlet entropy"}
    panels = [document["comparisons"][i]["plot"][0] | {"title": x} for i, x in titles.items()]
    with matplotlib.rc_context(page.STYLE):
        page.draw(panels).savefig(DOCS / "figures/accuracy.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
