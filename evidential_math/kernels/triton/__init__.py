"""The CUDA back end, which writes a graph as a Triton kernel."""
