"""All that is particular to a vendor of GPUs. The rest of torchkiln goes through three tables.

`backends` has what a target can be built for, `readers` the formats of GPU code, and `vendors` whose GPUs are judged.
"""
