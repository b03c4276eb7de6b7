"""What went into a build, for the SBOM: where each part of the source is from, and what ninja read and linked."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from torchkiln.build.ninja import Ninja
from torchkiln.core import process
from torchkiln.core.shell import Shell
from torchkiln.inspect import ninja as ninja_files
from torchkiln.model.context import Context
from torchkiln.model.sbom import Component, purl
from torchkiln.plan import Plan
from torchkiln.source import Tree, git, mirror
from torchkiln.toolchain.install import Toolchain
from torchkiln.wheel.spec import Provenance, RepairSpec

_GITHUB = re.compile(r"(?:https://|git@)github\.com[/:]([\w.-]+/[\w.-]+?)(?:\.git)?/?")
_SCRIPT_BYTES = 4096


def of_source(ctx: Context, plan: Plan, tree: Tree) -> Provenance:
    record, origin = tree.record, plan.source.origin
    assert origin is not None
    archives = _archives(mirror.pieces(plan.target).pieces) if record.kind == "mirror" else {}
    source = Component(
        role="source",
        name="pytorch",
        version=record.release,
        purl=purl("generic", "pytorch", record.release),
        notes=(
            ("commit", record.commit or ""),
            ("tree-sha256", record.sha256),
            ("origin-sha256", "" if record.commit else tree.origin_sha256),
            ("modified", "true" if record.modified else ""),
        ),
        children=archives.pop("", ()),
    )
    assembled = (
        Component(
            role="third-party", name=PurePosixPath(path).name, path=path, version=parts[0].version, children=parts
        )
        for path, parts in archives.items()
    )
    return Provenance(
        source=source, tree=tree.path, folders=(*assembled, *submodules(ctx, origin.path)), patches=record.patches
    )


def submodules(ctx: Context, checkout: Path, prefix: str = "") -> Iterator[Component]:
    """Nested ones too. An address is kept only if it is a public one on GitHub."""
    links = git.gitlinks(ctx, checkout)
    listing = git.ask(ctx, checkout, "config", "--file", ".gitmodules", "--list") if links else None
    keys = dict(line.partition("=")[::2] for line in (listing or "").splitlines())
    urls = {path: keys.get(f"{key.removesuffix('path')}url", "") for key, path in keys.items() if key.endswith(".path")}
    for path, pinned in links.items():
        name, commit = PurePosixPath(path).name, git.head(ctx, checkout / path) or pinned
        public = _GITHUB.fullmatch(urls.get(path, ""))
        address = purl("github", public[1], commit) if public else purl("generic", name, commit)
        yield Component(role="third-party", name=name, path=prefix + path, version=commit, purl=address)
        yield from submodules(ctx, checkout / path, f"{prefix}{path}/")


def _archives(pieces: Sequence[mirror.Piece]) -> dict[str, tuple[Component, ...]]:
    """The files that the assembled source is made of, by the folder that each fills."""
    found: dict[str, dict[str, Component]] = {}
    for piece in pieces:
        file = PurePosixPath(piece.file).name
        if piece.pypi:
            version = file.split("-")[1]
            address = purl("pypi", piece.pypi, version)
        else:
            name, version = re.split(r"_|\.(?:orig|debian)[.-]", file)[:2]
            address = purl("deb", f"debian/{name}", version)
        for member, place in piece.take.items():
            # Debian keeps some of upstream's submodules in folders that are named after the commit.
            commit = re.search(r"-([0-9a-f]{40})$", member)
            found.setdefault("/".join(place.split("/")[:2]), {})[file] = Component(
                role="archive", name=file, version=commit[1] if commit else version, purl=address, sha256=piece.sha256
            )
    return {folder: tuple(archives.values()) for folder, archives in found.items()}


def after_compiling(spec: RepairSpec, ninja: Ninja, not_linked: Collection[str] = ()) -> RepairSpec:
    """`spec` with the files that the build read. `not_linked` are the libraries that it copied from a base."""
    assert spec.provenance is not None
    inputs, build = ninja.inputs(), ninja.build
    read = {Path(os.path.normpath(build / name)) for name in inputs | ninja_files.read_for(build, inputs)}
    archives = {
        found.resolve()
        for words, folders in _link_lines(build, inputs.difference(not_linked))
        for word in words
        for found in _static(word, [*folders, *spec.library_dirs], build)
    }
    own = (build, spec.provenance.tree)
    outside = sorted(path for path in archives if not any(map(path.is_relative_to, own)))
    return replace(spec, provenance=replace(spec.provenance, read=frozenset(read), archives=tuple(outside)))


def of_compiler(shell: Shell, chain: Toolchain) -> tuple[Path, ...]:
    """The static libraries that GCC adds to each link, for a build that has no link lines to read."""
    compiler = Path(chain.defines.get("CMAKE_CXX_COMPILER", ""))
    if not compiler.name.endswith("g++"):
        return ()
    own = Path(process.run(shell, [compiler, "-print-libgcc-file-name"], env=chain.env).stdout.strip()).parent
    flags = shlex.split(chain.defines.get("CMAKE_SHARED_LINKER_FLAGS", ""))
    folders = [*(Path(flag[2:]) for flag in flags if flag.startswith("-L")), own, *chain.library_dirs]
    return tuple(found.resolve() for word in ("-lgcc", "-lstdc++") for found in _static(word, folders, own))


def _link_lines(build: Path, inputs: set[str]) -> Iterator[tuple[list[str], list[Path]]]:
    """The words of each link step, with those that the compiler adds, and the folders that it searches."""
    facts = "".join(path.read_text("utf-8", "replace") for path in build.glob("CMakeFiles/*/CMakeCXXCompiler.cmake"))
    implicit = {kind: listed.split(";") for kind, listed in re.findall(r'IMPLICIT_LINK_(\w+) "(.+)"', facts)}
    for step in ninja_files.steps(build):
        if step.links in (None, "STATIC_LIBRARY") or step.outputs[0].replace("\\", "/") not in inputs:
            continue
        line = " ".join(map(step.variable, ("LINK_FLAGS", "LINK_PATH", "LINK_LIBRARIES")))
        line = re.sub(r"--exclude-libs[, =]\S+", "", line)  # It names archives, and links none.
        words = [part for word in shlex.split(line.replace("\\", "/")) for part in word.split(",")]
        folders = [build / re.sub("^-L(IBPATH:)?", "", word) for word in words if word.startswith("-L")]
        words += [f"-l{name}" for name in implicit.get("LIBRARIES", ()) if name != "c"]
        yield list(dict.fromkeys(words)), [*folders, *map(Path, implicit.get("DIRECTORIES", ()))]


def _static(word: str, folders: Sequence[Path], base: Path) -> Iterator[Path]:
    """The static libraries that a word of a link line stands for, through linker scripts too."""
    if word.startswith("-l"):
        # What a manylinux system's C++ library lacks is linked from members of the compiler's own archive.
        word = word.replace("libstdc++_nonshared.a", "libstdc++.a")
        names = [word[3:]] if word[2:3] == ":" else [f"lib{word[2:]}.{end}" for end in ("so", "dylib", "tbd", "a")]
        candidates = [folder / name for folder in folders for name in names]
    else:
        candidates = [folder / word for folder in (base, *folders) if word.endswith((".a", ".lib", ".so"))]
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        return
    with path.open("rb") as stream:
        head = stream.read(_SCRIPT_BYTES)
        if head.startswith(b"!<arch>"):
            # On Windows a DLL's import library is an archive too. Its index says so.
            empty, imports = len(head) == 8, path.suffix == ".lib" and b"__IMPORT_DESCRIPTOR" in stream.read() + head
            yield from () if empty or imports else (path,)
        elif b"\0" not in head:
            for listed in re.findall(r"(?:INPUT|GROUP)\s*\(([^)]*)", head.decode(errors="replace")):
                for member in (member for member in shlex.split(listed.replace(",", " ")) if member != word):
                    yield from _static(member, folders, path.parent)
