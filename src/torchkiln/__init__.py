"""Build PyTorch from source and know that what you ship is right."""

__version__ = "0.1.0"
