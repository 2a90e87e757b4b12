"""Audit three real tables, and print the manual's table of them.

Run ``python tools/audit_examples.py [FOLDER]``. The reports go to that folder.
"""

import sys

from pages import markdown
from sklearn.datasets import load_breast_cancer, load_diabetes
from statsmodels.datasets import randhie

from evidential_math.audit.table import audit


def main() -> None:
    folder = sys.argv[1] if len(sys.argv) > 1 else "evidential-results/audit-examples"
    tables = {
        "diabetes": (load_diabetes(as_frame=True, scaled=False).frame, "target"),
        "breast cancer": (load_breast_cancer(as_frame=True).frame, "target"),
        "randhie": (randhie.load_pandas().data, "mdvis"),
    }
    rows = []
    for name, (data, target) in tables.items():
        found = audit(data, target)
        found.write(f"{folder}/{name}")
        print(name, found.conclusion, sep="\n", end="\n\n")
        for n, scores in found.scores.query("region == 'all'").groupby("n"):
            outer, inner, remedy = (
                scores[scores.model.str.startswith(model)] for model in ("outer", "inner", "remedy")
            )
            ranges = (
                f"{x.width_ratio.min():.2f}–{x.width_ratio.max():.2f}" for x in (outer, inner)
            )
            rank = max(outer.rank_agreement.max(), inner.rank_agreement.max())
            numbers = rank, remedy.width_ratio.item(), remedy.rank_agreement.item()
            rows.append([name, found.results["task"], n, *ranges, *(f"{x:.2f}" for x in numbers)])
    header = "Table", "Task", "Rows", "Outer loss", "Inner loss", "Best rank", "Remedy", "Its rank"
    print(markdown(header, rows, 2))


if __name__ == "__main__":
    main()
