"""Machine code for this processor: the loss kernels, the ensemble trainer and its shuffle.

`walker` turns a graph into instructions. `kernel_source` writes a loss kernel around them, and
`trainer` the training of a whole network. `jit` compiles either, and `disk` keeps the result.
"""
