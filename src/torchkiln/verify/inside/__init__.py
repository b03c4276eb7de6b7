"""Scripts for the interpreter under test. They import nothing of torchkiln and run on Python 3.9."""
