"""The files that torchkiln stores for later runs and for other programs."""
