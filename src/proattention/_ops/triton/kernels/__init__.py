"""The code that runs on the GPU.

Names: `x` is the call's `Inputs`, `at` the program's `Place`, `V` the compile-time `Variant`.
`i` indexes queries and `n` keys; a tile is `BM` queries by `BN` keys.
"""
