"""Correct kernels to mutate. Each is right in float32, float16 and bfloat16, with any strides.

To add one, write a launcher `name` and one Triton function `name_kernel`, and list it in its module's
`KERNELS`. The mutator relies on two spellings: a stride is named `tensor_stride_axis`, and a fill value
is written `0.0` for floats and `0` for integers.
"""

from benchmarks.mutants.kernels import attention, dense, indexed, packed, rows

KERNELS = {
    kernel.twin.__name__: kernel
    for module in (rows, dense, indexed, packed, attention)
    for kernel in module.KERNELS
}
