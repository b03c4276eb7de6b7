"""The compiler, CUDA and libraries of a build: choosing, installing and understanding them."""
