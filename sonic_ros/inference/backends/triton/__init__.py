"""The `triton` backend: a policy's networks as Triton kernels in one CUDA graph.

`weights` loads a network's perceptrons. `program` turns perceptrons into launches of `kernels`,
which `compiler` compiles and `launcher` enqueues. `backend` records and self-checks them.
"""
