"""Where a build's time went, from ninja's log."""

import posixpath
from collections import Counter

from torchkiln import unity
from torchkiln.build.workspace import Workspace
from torchkiln.core.units import format_duration
from torchkiln.inspect.ninja import target_of
from torchkiln.report.document import Block, Heading, Paragraph, Table, as_markdown
from torchkiln.toolchain import ninjalog

_SHOWN = 15


def _group(step: ninjalog.Step) -> str:
    output = step.outputs[0]
    if target := target_of(output):
        if ".cu." in output:
            return f"{target}, CUDA"
        if "AVX" in output or "DEFAULT" in output:
            return f"{target}, CPU kernels"
        return target
    return "linking" if output.startswith(("lib/", "bin/")) or ".so" in output else "generating sources"


def render(workspace: Workspace) -> str:
    steps = ninjalog.steps(workspace.build)
    total = sum(step.seconds for step in steps) or 1
    seconds: dict[str, float] = {}
    for step in steps:
        seconds[_group(step)] = seconds.get(_group(step), 0) + step.seconds
    counts = Counter(map(_group, steps))
    sizes = {unit.name: len(sources) for unit, sources in unity.members(workspace.build).items()}
    slowest = []
    for step in sorted(steps, key=lambda step: -step.seconds)[:_SHOWN]:
        name = posixpath.basename(step.outputs[0])
        slowest.append((name, str(sizes.get(name.rpartition(".")[0], 1)), format_duration(step.seconds)))
    parts = sorted(seconds, key=lambda name: -seconds[name])[:_SHOWN]
    blocks: list[Block] = [
        Heading("Where the time went"),
        Table(
            ("stage", "time, over all runs"),
            [(k, format_duration(v)) for k, v in workspace.state.timings.items()],
        ),
        Paragraph(f"The latest run of each step adds up to {format_duration(total)}. A cache hit takes next to none."),
        Table(
            ("part", "steps", "time", "share"),
            [(n, str(counts[n]), format_duration(seconds[n]), f"{seconds[n] / total:.0%}") for n in parts],
        ),
        Table(("slowest step", "sources", "time"), slowest),
    ]
    return as_markdown(blocks) + "\n"
