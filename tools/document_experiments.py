"""Rewrites the figures and the table of docs/paper.md from the folders of two finished runs.

evidential experiment all counts multiclass multivariate scaling --preset paper --out PAPER
evidential experiment all --preset published --out PUBLISHED
python tools/document_experiments.py PAPER PUBLISHED
"""

import json
import re
import sys
from pathlib import Path

from pages import DOCS, fill, keep_figure, markdown

MODELS = {
    "outer": "Outer",
    "outer_reg": "Outer with λ",
    "inner": "Inner",
    "inner_reg": "Inner with λ",
}
STUDIES = "classification", "regression", "counts", "multiclass", "multivariate"


def width_ratios(folder: Path, study: str) -> list[str]:
    summary = json.loads((folder / "results.json").read_bytes())["summary"]
    wanted = {"study": study, "n": 1000, "region": "in", "quantity": "width_ratio"}
    found = {row["model"]: row["value"] for row in summary if wanted.items() <= row.items()}
    return [f"{found[model]:#.3g}" for model in MODELS]


def main(paper: Path, published: Path) -> None:
    folders, rows = {"paper": paper, "published": published}, []
    for study in STUDIES:
        preset = "published" if study == "regression" else "paper"  # the other underfits it
        rows.append([f"{study}, `{preset}`", *width_ratios(folders[preset], study)])
    fill("paper.md", {"ratios": markdown(["Study", *MODELS.values()], rows)})

    page = (DOCS / "paper.md").read_text("utf-8")
    for preset, stem in re.findall(r"\(figures/(paper|published)-(.+?)\.png\)", page):
        keep_figure(folders[preset] / f"figures/{stem}.png", f"{preset}-{stem}.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
