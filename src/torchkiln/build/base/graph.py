"""Which of a configured tree's targets a base makes needless, and the CMake script that has them skipped.

The graph stays as it is, so every generator runs and every install rule finds its file. Only commands change:
a needless object is an empty file, and a kept library is copied from the base where it would be linked.
"""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from torchkiln.inspect import ninja
from torchkiln.inspect.ninja import Step

_LOADED = ("SHARED_LIBRARY", "MODULE_LIBRARY")


class Graph:
    def __init__(self, build: Path) -> None:
        steps = ninja.steps(build)
        self._making = {name: step for step in steps for name in step.outputs}
        self._links = [step for step in steps if step.links]

    def made_by_cmake_from(self) -> tuple[str, ...]:
        """Return the files whose change makes CMake run again."""
        return self._making["build.ninja"].inputs

    def link_of(self, library: str) -> Step | None:
        """Return the step that makes the shared library of this file name."""
        return next((one for one in self._links if one.links in _LOADED and Path(one.outputs[0]).name == library), None)

    def _objects(self, link: Step) -> set[str]:
        """The objects that end up in the link's output, through static libraries too."""
        objects: set[str] = set()
        for name in link.inputs:
            step = self._making.get(name)
            if step and step.links == "STATIC_LIBRARY":
                objects |= self._objects(step)
            elif step and ninja.target_of(name):
                objects.add(name)
        return objects

    def _targets(self, links: Iterable[Step]) -> set[str]:
        return {ninja.target_of(name) for link in links for name in self._objects(link)}

    def needless_targets(self, kept: Iterable[Step]) -> set[str]:
        """Return those whose objects go into no library or program that is still linked."""
        linked = [one for one in self._links if one.links != "STATIC_LIBRARY" and one not in kept]
        return self._targets(self._links) - self._targets(linked)

    def empty_archives(self, needless: set[str]) -> set[str]:
        archives = (one for one in self._links if one.links == "STATIC_LIBRARY")
        return {Path(one.outputs[0]).name for one in archives if self._targets([one]) & needless}

    def programs(self) -> set[str]:
        return {own_target(one) for one in self._links if one.links == "EXECUTABLE"} - {""}

    def sources(self, link: Step) -> set[str]:
        """Return the files that are compiled into a library."""
        return {source for name in self._objects(link) for source in self._making[name].inputs}

    def made_from(self, link: Step) -> set[str]:
        """Return those, and all that the generators which they wait for are known to read."""
        found = self._objects(link)
        waiting = list(found)
        while waiting:
            step = self._making.get(waiting.pop())
            if step and step.links not in _LOADED:
                new = {*step.inputs, *step.waits_for} - found
                found |= new
                waiting += new
        return found


def own_target(link: Step) -> str:
    """Return the name of the CMake target that a link step is of."""
    return ninja.target_of(f"{link.variable('OBJECT_DIR')}/")


def script(graph: Graph, kept: Mapping[Step, Path], headers: Path) -> str:
    """`kept` has the base's file for each link step. `headers` is searched before the build's own folders."""
    needless = graph.needless_targets(kept)
    lines = [_set(name, "RULE_LAUNCH_COMPILE", "touch <OBJECT> && :") for name in sorted(needless)]
    for link, library in kept.items():
        lines.append(_set(own_target(link), "RULE_LAUNCH_LINK", f"cp -f {shlex.quote(str(library))} <TARGET> && :"))
        # Or the install would look in the file for the search path that this build gives it.
        lines.append(_set(own_target(link), "BUILD_WITH_INSTALL_RPATH", "ON"))
    # What the base's libraries need in turn is found when the wheel is loaded, and the audit checks that.
    lines += [f"_kiln_let_symbols_wait({name})" for name in sorted(graph.programs())]
    lines.append(f'_kiln_search_first("${{CMAKE_SOURCE_DIR}}" [==[{headers}]==])')
    return "".join(f"{line}\n" for line in lines)


def _set(target: str, name: str, value: str) -> str:
    return f"_kiln_set_if_there({target} {name} [==[{value}]==])"
