"""Write the operators that are generated while building: generate.py OUTPUT."""

import sys
from pathlib import Path

OPERATORS = {"double": "x + x", "square": "x * x"}

lines = ["#include <ATen/Registry.h>"]
for name, value in OPERATORS.items():
    lines.append(f'static at::Operator generated_{name}("{name}", [](double x) {{ return {value}; }});')
Path(sys.argv[1]).write_text("\n".join(lines) + "\n")
