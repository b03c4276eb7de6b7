"""One Python's build on a base, from its first configuration to what its wheel takes from the base."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from torchkiln import source
from torchkiln.build.base import changes, graph, headers, unpacking
from torchkiln.build.workspace import Workspace
from torchkiln.core import console, files
from torchkiln.errors import KilnError, UsageError
from torchkiln.inspect.ninja import Step
from torchkiln.model.base import Base
from torchkiln.model.context import Context
from torchkiln.plan import Plan
from torchkiln.source.tree import some
from torchkiln.wheel import zips
from torchkiln.wheel.base import Graft

_HEADERS = "torchkiln-base"
_BUILD_STRINGS = "caffe2/core/macros.h"


class Keeping:
    def __init__(
        self, ctx: Context, plan: Plan, base: Base, workspace: Workspace, tree: source.Tree, python: str
    ) -> None:
        self.ctx = ctx
        self.plan, self.base, self.workspace, self.python = plan, base, workspace, python
        changes.check_origin(plan, base, tree)
        self.patched = changes.patched_files(ctx, plan, base, tree)
        self.folder = unpacking.unpack(ctx, base, plan.device)
        self.script = workspace.root / f"base-{python}.cmake"
        if not self.script.is_file():
            files.write_if_changed(self.script, "")
        self.needless: set[str] = set()
        """The CMake targets whose objects are not compiled."""
        self.copied: list[str] = []
        """The outputs of the link steps that copy a library of the base."""
        self.graft: Graft | None = None

    @property
    def digest(self) -> str:
        return files.digest(self.base.sha256, self.script.read_bytes())

    def settle(self, effective: Mapping[str, str], generate: Callable[[Iterable[str]], object]) -> bool:
        """Decide what is kept of the configured tree. Return True if that has to be configured again.

        `generate` makes the files that the sources of some targets may include.
        """
        steps = graph.Graph(self.workspace.build)
        compared = self._compare(steps)
        core = self._links(steps, unpacking.libraries(self.folder, bindings=False))
        bindings = self._bindings(steps, effective)
        if changes.may_be_included(self.patched):
            generate(map(graph.own_target, filter(None, (*core, bindings))))
        self._refuse_patches(steps, core)
        keeps_bindings = bindings is not None and not self._reaching(steps, bindings)
        if not keeps_bindings:
            self._refuse_other_projects(compared)
        libraries = unpacking.libraries(self.folder, bindings=keeps_bindings)
        kept = self._links(steps, libraries)
        self.needless, self.copied = steps.needless_targets(kept), [link.outputs[0] for link in kept]
        self.graft = self._graft(libraries, compared, steps.empty_archives(self.needless))
        text = Path(__file__).with_name("keep.cmake").read_text("utf-8") + graph.script(steps, kept, self._headers)
        if files.write_if_changed(self.script, text):
            return True
        console.info(f"Keeping {', '.join(libraries)} of {self.base.name}")
        return False

    def finish(self, as_built: source.Tree) -> Graft:
        """Return what the wheel takes from the base. A file may have been saved during the compile."""
        changes.check_origin(self.plan, self.base, as_built)
        assert self.graft is not None
        return self.graft

    @property
    def _headers(self) -> Path:
        return self.workspace.build / _HEADERS

    def _links(self, steps: graph.Graph, libraries: Mapping[str, Path]) -> dict[Step, Path]:
        if steps.link_of(unpacking.CORE) is None:
            raise KilnError(f"this tree builds no {unpacking.CORE} for a base to supply", "Leave --base out.")
        return {link: path for name, path in libraries.items() if (link := steps.link_of(name))}

    def _bindings(self, steps: graph.Graph, effective: Mapping[str, str]) -> Step | None:
        """The step that links the bindings, if the base's were compiled as these would be."""
        needed = self.base.bindings_need
        if needed is None or self.base.python != self.python or effective.get("USE_NUMPY") == "OFF":
            return None
        is_alike = all((effective.get(name) == "ON") == value for name, value in needed.items())
        return steps.link_of(unpacking.BINDINGS) if is_alike else None

    def _reaching(self, steps: graph.Graph, link: Step) -> list[str]:
        if not self.patched:
            return []
        return changes.reaching(link, self.patched, steps, self.workspace, self.plan.device.own_words)

    def _refuse_patches(self, steps: graph.Graph, links: Iterable[Step]) -> None:
        for link in links:
            if names := self._reaching(steps, link):
                raise UsageError(
                    f"the patch {self.patched[names[0]]} changes {names[0]}, which may go into "
                    f"{Path(link.outputs[0]).name}, and that library comes from {self.base.name}",
                    "Leave --base out, or give it a wheel that was built with this patch. Nothing was compiled.",
                )

    def _compare(self, steps: graph.Graph) -> headers.Comparison:
        origin, workspace = self.plan.source.origin, self.workspace
        assert origin is not None
        templates = steps.made_by_cmake_from()
        found = headers.compare(self.folder, origin.path, workspace.source, workspace.build, templates, self._headers)
        if found.of_another_tree:
            raise UsageError(
                f"{self.base.name} was built from another source, as it differs in {some(found.of_another_tree)}",
                "Build the commit that it was made from, or leave --base out. Nothing was compiled.",
            )
        return found

    def _refuse_other_projects(self, compared: headers.Comparison) -> None:
        """The bindings share ONNX's, Kineto's and gloo's classes with the core. The libraries for the GPU do not."""
        if compared.third_party:
            raise UsageError(
                f"the bindings for Python {self.python} have to be compiled, and {self.base.name} was built with "
                f"other versions of third-party projects than this source has: {some(compared.third_party)}",
                "Build from upstream's submodules, take a base that was built from this source, or take a CUDA base "
                "with its own Python and toolkit, whose bindings are then kept. Nothing was compiled.",
            )

    def _follow_configuration(self, compared: headers.Comparison) -> dict[str, Path]:
        """Write the configuration headers that the compile reads in place of CMake's, and return them."""
        own_words, written = self.plan.device.own_words, {}
        for name, ours in compared.configured.items():
            if not own_words.search(name):
                theirs = files.read_text(self.folder / headers.INCLUDE / name)
                written[name] = self._headers / name
                files.write_if_changed(written[name], headers.merged(theirs, files.read_text(ours), own_words))
        for name in set(zips.listing(self._headers)) - written.keys():
            (self._headers / name).unlink()
        return written

    def _graft(self, libraries: dict[str, Path], compared: headers.Comparison, empty: set[str]) -> Graft:
        device, configured = self.plan.device, self._follow_configuration(compared)
        strings = self.workspace.build / _BUILD_STRINGS
        assert self.base.sha256
        return Graft(
            name=self.base.name,
            sha256=self.base.sha256,
            folder=self.folder,
            libraries=libraries,
            headers={name: self.folder / headers.INCLUDE / name for name in compared.third_party} | configured,
            spare_headers={name: self.folder / headers.INCLUDE / name for name in compared.only_in_base},
            empty=frozenset(empty),
            settings=headers.build_strings(files.read_text(strings), device.own_words) if strings.is_file() else {},
            answers=device.answers_of_bindings(self.plan.target) if unpacking.BINDINGS in libraries else {},
        )
