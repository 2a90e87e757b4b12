"""Rewrites the GPU's table in the manual, by compiling the kernels for an H100. It needs no GPU."""

from pages import fill, markdown
from without_gpu.kernels import CASES, costs

# None computes in float64, of whose slower instructions the estimate knows nothing.
SHOWN = {
    "NIG inner": "NIG, inner loss",
    "head, Amini2020": "NIG head, `Amini2020`",
    "head, Amini2020, channels first": "the same, channels first",
    "Dirichlet outer + entropy, K = 10": "Dirichlet, outer loss with entropy, K = 10",
    "Dirichlet outer + entropy, K = 1000": "the same, K = 1000",
    "head, Sensoy2018, K = 10": "Dirichlet head, `Sensoy2018`, K = 10",
}


def kernels() -> str:
    rows = []
    for name, title in SHOWN.items():
        cost = costs(90, CASES[name])
        rows.append([title, *(f"{cost[key]:.1f}" for key in ("moved", "issued", "estimate"))])
    return markdown(["Kernel", "Memory", "Instructions", "Estimated time / floor"], rows)


if __name__ == "__main__":
    fill("stacks.md", {"kernels": kernels()})
