"""What an artifact says of itself: its version, the systems that it serves and what it depends on."""

import ast
import re
from contextlib import suppress
from email.message import Message
from email.parser import HeaderParser
from itertools import product

import msgspec
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchkiln.inspect import trees
from torchkiln.inspect.artifact import Artifact
from torchkiln.model import manylinux, versions

_WHEEL_NAME = re.compile(
    r"(?P<name>[^-]+)-(?P<version>[^-]+)(?:-\d[^-]*)?-(?P<python>[a-z][^-]*)-(?P<abi>[^-]+)-(?P<platform>[^-]+)"
    r"(?:-[^-]+)?\.whl",
    re.IGNORECASE,
)
_SYSTEMS = {"elf": "linux", "macho": "darwin", "pe": "windows"}
_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_MACHINES |= {"ppc64le": "ppc64le", "s390x": "s390", "riscv64": "riscv", "-64": "x86_64"}


class Dependency(msgspec.Struct, frozen=True):
    name: str
    versions: str
    extras: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name + (f"[{','.join(self.extras)}]" if self.extras else "") + self.versions


class Claims(msgspec.Struct, frozen=True, kw_only=True):
    version: str | None
    system: str | None
    machine: str | None
    """By the tag or the conda subdir; failing those, by the main library."""
    name_tags: tuple[str, ...] = ()
    name_version: str | None = None
    wheel_tags: tuple[str, ...] = ()
    glibc: Version | None = None
    macos: Version | None = None
    requirements: tuple[str, ...] = ()
    """As written, for every platform."""
    dependencies: tuple[Dependency, ...] = ()
    """Those that hold on this artifact's platform."""
    unreadable: tuple[str, ...] = ()
    version_py: dict[str, str | None] = {}
    name: str | None = None
    requires_python: str | None = None


class _Index(msgspec.Struct):
    name: str | None = None
    version: str | None = None
    subdir: str = ""
    depends: list[str] = []
    constrains: list[str] = []


def machine_of(platform: str) -> str | None:
    """Of a wheel's platform tag or a conda subdir."""
    return next((machine for ending, machine in _MACHINES.items() if platform.endswith(ending)), None)


def _system_of(platform: str) -> str | None:
    prefixes = {"macosx": "darwin", "osx": "darwin", "win": "windows"}
    return "linux" if "linux" in platform else next((v for k, v in prefixes.items() if platform.startswith(k)), None)


def _version_py(artifact: Artifact) -> dict[str, str | None]:
    """Read, never run."""
    values = {}
    text = artifact.texts.get(f"{artifact.package}/version.py", "")
    for name, literal in re.findall(
        r"(?m)^(\w+)(?::[^=\n]{1,99})? ?= ?(None|'[^'\n]{0,200}'|\"[^\"\n]{0,200}\")", text
    ):
        with suppress(ValueError, SyntaxError):
            values[name] = ast.literal_eval(literal) or None
    return values


def _headers(artifact: Artifact, name: str) -> Message:
    egg = artifact.text("PKG-INFO") if name == "METADATA" else None
    text = artifact.texts.get(f"{artifact.dist_info}/{name}", egg[1] if egg else "")
    return HeaderParser().parsestr(text.partition("\n\n")[0])


def read(artifact: Artifact) -> Claims:
    main = artifact.binaries.get(artifact.library("torch_cpu") or "") or next(iter(artifact.binaries.values()), None)
    version_py = _version_py(artifact)
    stated = artifact.text("build-version")
    base = Claims(
        version=version_py.get("__version__") or (stated[1].strip()[:100] if stated else None),
        system=_SYSTEMS[main.format] if main else None,
        machine=main.machines[0] if main else None,
        version_py=version_py,
    )
    return _conda(artifact, base) if artifact.kind == "conda" else _wheel(artifact, base)


def _conda(artifact: Artifact, base: Claims) -> Claims:
    try:
        index = msgspec.json.decode(artifact.texts[trees.CONDA_INDEX], type=_Index)
    except (msgspec.DecodeError, RecursionError) as problem:
        return msgspec.structs.replace(base, unreadable=(f"{trees.CONDA_INDEX}: {problem}",))
    specs = (re.match(r"\s*([^\s=<>!]+)\s*(\S*)", spec) for spec in index.depends)
    dependencies = tuple(Dependency(spec[1].lower(), spec[2]) for spec in specs if spec)

    def floor(name: str) -> Version | None:
        bounds = (re.match(r">=([\d.]+)", d.versions) for d in dependencies if d.name == name)
        return max((versions.version_of(bound[1]) for bound in bounds if bound), default=None)

    return msgspec.structs.replace(
        base,
        name=index.name,
        requires_python=next((d.versions for d in dependencies if d.name == "python"), None),
        version=index.version or base.version,
        system=_system_of(index.subdir) or base.system,
        machine=machine_of(index.subdir) or base.machine,
        glibc=floor("__glibc"),
        macos=floor("__osx"),
        requirements=tuple(index.depends),
        dependencies=dependencies,
    )


def _wheel(artifact: Artifact, base: Claims) -> Claims:
    named = _WHEEL_NAME.fullmatch(artifact.path.name) if artifact.kind == "wheel" else None
    name_tags = _expand(named["python"], named["abi"], named["platform"]) if named else ()
    listed = (str(tag).strip().split("-") for tag in _headers(artifact, "WHEEL").get_all("Tag", []))
    wheel_tags = tuple(tag for parts in listed if len(parts) == 3 for tag in _expand(*parts))
    tags = name_tags or wheel_tags
    platforms = [tag.rpartition("-")[2] for tag in tags]
    system = next(filter(None, map(_system_of, platforms)), base.system)
    machine = next(filter(None, map(machine_of, platforms)), base.machine)
    macos = (re.match(r"macosx_(\d{1,4})_(\d{1,4})_", platform) for platform in platforms)
    metadata = _headers(artifact, "METADATA")
    requirements = tuple(" ".join(str(line).split()) for line in metadata.get_all("Requires-Dist", []))
    dependencies, unreadable = evaluate(requirements, system, machine, tags[0] if tags else "")
    return msgspec.structs.replace(
        base,
        name=canonicalize_name(str(metadata["Name"]).strip()) if metadata["Name"] else None,
        requires_python=str(metadata["Requires-Python"] or "").strip() or None,
        version=str(metadata["Version"]).strip() if metadata["Version"] else base.version,
        system=system,
        machine=machine,
        name_tags=name_tags,
        name_version=named["version"] if named else None,
        wheel_tags=wheel_tags,
        glibc=min(filter(None, map(manylinux.promised_glibc, platforms)), default=None),
        macos=min((Version(f"{match[1]}.{match[2]}") for match in macos if match), default=None),
        requirements=requirements,
        dependencies=dependencies,
        unreadable=unreadable,
    )


def _expand(pythons: str, abis: str, platforms: str) -> tuple[str, ...]:
    parts = [text.lower().split(".")[:20] for text in (pythons, abis, platforms)]
    return tuple(map("-".join, product(*parts)))


def evaluate(
    requirements: tuple[str, ...], system: str | None, machine: str | None, tag: str, extra: str = ""
) -> tuple[tuple[Dependency, ...], tuple[str, ...]]:
    """Markers are judged for the artifact's platform, never for this machine."""
    python = f"3.{match[1]}" if (match := re.match(r"cp3(\d+)", tag)) else "3.12"
    spelled = {
        ("darwin", "aarch64"): "arm64",
        ("windows", "x86_64"): "AMD64",
        ("windows", "aarch64"): "ARM64",
    }
    environment = {
        "platform_system": (system or "").title(),
        "sys_platform": "win32" if system == "windows" else system or "",
        "os_name": "nt" if system == "windows" else "posix",
        "platform_machine": spelled.get((system or "", machine or ""), machine or ""),
        "python_version": python,
        "python_full_version": f"{python}.0",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "extra": extra,
    }
    dependencies, unreadable = [], []
    for line in requirements:
        try:
            found = Requirement(line)
            if found.marker is None or found.marker.evaluate(environment):
                extras = tuple(sorted(extra.lower() for extra in found.extras))
                dependencies.append(Dependency(canonicalize_name(found.name), str(found.specifier), extras))
        except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName, RecursionError):
            unreadable.append(line)
    return tuple(dependencies), tuple(unreadable)
