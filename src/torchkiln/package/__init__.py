"""A wheel in other forms, with nothing recompiled: conda packages, libtorch archives and an index."""
