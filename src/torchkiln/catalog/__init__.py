"""Facts that are kept as data: GPUs, manylinux policies, NVIDIA's libraries and toolchain components."""
