"""The check ``contents``: files that were lost, doubled or left over when the artifact was packed."""

import posixpath
import re
from collections.abc import Iterator
from itertools import chain

from torchkiln.audit.findings import Finding, Severity, listing
from torchkiln.audit.subject import Subject
from torchkiln.inspect import suppliers
from torchkiln.inspect.artifact import Artifact

_MODULE = re.compile(r"(/__init__)?(\.py|\.pyc|(\.[^/.]+)?\.(so|pyd))$")
_BYTECODE = re.compile(r"/__pycache__/[^/]+\.cpython-3(\d+)[.\w-]*\.pyc$")
_OWN_HEADERS = ("ATen/", "c10/", "torch/", "caffe2/")
_ENTRY_HEADERS = ("include/torch/extension.h", "include/torch/torch.h", "include/ATen/ATen.h")
_TORCH_PACKAGES = {"torch", "torchgen", "functorch", "caffe2", "nvfuser"}
_PACK_IT = "Add it to what is packed; a generated file may be made too late, or be ignored by git."


def _absolute(imported: str, user: str, site: str) -> str:
    """An imported module as a path without its ending."""
    name = imported.lstrip(".")
    dots = len(imported) - len(name)
    base = "/".join(user.split("/")[:-dots]) if dots else site
    return posixpath.join(base, name.replace(".", "/")).rstrip("/")


def _imported_with_torch(artifact: Artifact) -> set[str]:
    todo = [f"{artifact.package}/__init__.py"]
    found = set(todo)
    for user in todo:
        if user in artifact.modules:
            for imported in artifact.modules[user].imports:
                path = _absolute(imported, user, artifact.site)
                fresh = {f"{path}.py", f"{path}/__init__.py"} - found
                found |= fresh
                todo += fresh
    return found


def lost_modules(subject: Subject) -> Iterator[Finding]:
    """Only a package's folder shows what is in it. A single module can make up modules below itself."""
    artifact, present = subject.artifact, _importable(subject.artifact)
    packages = {name.removesuffix("/__init__.py") for name in artifact.modules if name.endswith("/__init__.py")}
    tops = {"", *(name.removeprefix(artifact.site).partition("/")[0] for name in packages)}
    for user, module in artifact.modules.items():
        if user.startswith("info/"):  # conda keeps a recipe's tests there, and does not install them.
            continue
        for imported in sorted(name for name in module.imports if name.partition(".")[0] in tops):
            name = _lost(_absolute(imported, user, artifact.site), artifact, present, packages)
            if name and module.really_imports(imported):
                fatal = user in _imported_with_torch(artifact)
                harm = ", which is not there: `import torch` fails" if fatal else ", which is not there"
                yield listing("contents", "error" if fatal else "warning", user, "it imports ", [name], harm, _PACK_IT)


def _importable(artifact: Artifact) -> set[str]:
    """Return the path of every module, without its ending, and of every folder."""
    modules = {_MODULE.sub("", name) for name in artifact.members if name.endswith((".py", ".pyc", ".so", ".pyd"))}
    folders = {name.rpartition("/")[0] for name in artifact.members}
    while more := {posixpath.dirname(folder) for folder in folders} - folders:
        folders |= more
    return modules | folders


def _lost(path: str, artifact: Artifact, present: set[str], packages: set[str]) -> str | None:
    """Return the first module on the way to `path` that its package should have, and lacks."""
    if path in present:
        return None
    while "/" in path and posixpath.dirname(path) not in present:
        path = posixpath.dirname(path)
    parent, name = posixpath.dirname(path), path.removeprefix(artifact.site).replace("/", ".")
    if parent not in packages or suppliers.is_never_shipped(name):
        return None
    # A package can put a module into sys.modules by name.
    makes_up = parent != artifact.package and b"sys.modules[" in artifact.modules[f"{parent}/__init__.py"].content
    return None if makes_up else name


def _header(artifact: Artifact, included: str, user: str) -> str | None:
    """The member that `user` gets when it includes that."""
    top = f"/{user}".partition("/include/")[0]
    roots = [f"{top}/include"[1:], posixpath.dirname(user), f"{top}/include/torch/csrc/api/include"[1:]]
    paths = [f"{root}/{included}" for root in roots]
    return next((path for path in chain(paths, map(artifact.resolve, paths)) if path in artifact.members), None)


def _included_by_every_extension(artifact: Artifact) -> set[str]:
    todo = [name for name in artifact.includes if name.endswith(_ENTRY_HEADERS)]
    found = set(todo)
    for user in todo:
        headers = (_header(artifact, included, user) for included in artifact.includes.get(user, ()))
        fresh = set(filter(None, headers)) - found
        found |= fresh
        todo += fresh
    return found


def lost_headers(subject: Subject) -> Iterator[Finding]:
    artifact, cuda = subject.artifact, subject.facts.features.get("USE_CUDA")
    # A wheel carries pybind11's headers too, where conda and distributions have a package for them.
    shipped = (*_OWN_HEADERS, *(("pybind11/",) if artifact.kind == "wheel" else ()))
    lost = [
        (user, header)
        for user, included in artifact.includes.items()
        for top, _, own in [user.partition("include/")]
        if own.startswith(_OWN_HEADERS)
        for header in included
        if header.startswith(shipped) and f"{top}include/{header}" not in artifact.members
        if (cuda or "/cuda/" not in header) and not suppliers.is_never_shipped(header)
        if not _header(artifact, header, user)
    ]
    essential = _included_by_every_extension(artifact) if lost else set()
    for user, header in lost:
        harm = "no C++ extension compiles" if user in essential else "C++ code that uses it does not compile"
        severity: Severity = "error" if user in essential else "warning"
        yield listing("contents", severity, user, "it includes ", [header], f", which is lost: {harm}", _PACK_IT)


def kernels(subject: Subject) -> Iterator[Finding]:
    artifact, facts = subject.artifact, subject.facts
    expected = facts.machine == "x86_64" and not (facts.version or "").endswith(".quick")  # That profile has none.
    if expected and "DEFAULT" in facts.cpu_variants and "AVX2" not in facts.cpu_variants:
        message = "there are no CPU kernels for AVX2, so most processors run the slow default ones"
        remedy = "Find out from the configure log why the compiler failed the test for AVX2."
        yield Finding("contents", "warning", artifact.library("torch_cpu"), message, remedy)


def surplus(subject: Subject) -> Iterator[Finding]:
    artifact, pythons = subject.artifact, {python.rstrip("t") for python in subject.pythons}
    if pythons:
        for name in artifact.members:
            if (match := _BYTECODE.search(name)) and f"3.{match[1]}" not in pythons:
                message = f"it is bytecode of Python 3.{match[1]}, left over from another build"
                yield Finding("contents", "warning", name, message, "Pack from a clean folder.")
    copies: dict[tuple[bytes, str], list[str]] = {}
    for name, binary in artifact.binaries.items():
        if binary.soname and not binary.executable:
            copies.setdefault((artifact.members[name].sha256, binary.soname), []).append(name)
    for (_, soname), names in copies.items():
        if names[1:]:
            for name in names:
                harm = " twice, which wastes room; a process that loads both copies has two of everything in them"
                yield listing("contents", "warning", name, "it holds ", [soname], harm, "Keep one copy.")


def stray_packages(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    if artifact.kind != "wheel" or artifact.package != "torch":
        return
    tops = {name.partition("/")[0] for name in artifact.members if name.endswith(".py")}
    for top in sorted(top for top in tops - _TORCH_PACKAGES if not top.endswith((".data", ".dist-info"))):
        message = f"it installs {top} beside torch, where that can overwrite or hide another project's files"
        yield Finding("contents", "warning", top, message, "Leave it out of what is packed.")
