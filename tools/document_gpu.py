"""Rewrites the table of docs/gpu.md, by compiling the kernels for an H100. It needs no GPU."""

from pages import fill, markdown
from without_gpu.kernels import CASES, costs


def kernels(name: str) -> str:
    rows = []
    for title, case in CASES.items():
        cost = costs(90, case)
        # The model knows nothing of float64's slower instructions.
        estimate = "" if cost["float64"] else f"{cost['estimate']:.1f}"
        rows.append([title, cost["registers"], cost["stack_bytes"], estimate])
    return markdown(["Kernel", "Registers", "Bytes spilled", "Estimated time / floor"], rows)


if __name__ == "__main__":
    fill("gpu.md", kernels)
