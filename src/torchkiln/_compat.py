"""The Python names of earlier releases. They keep working, and our own code never imports them."""

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# An old module or name, and where it is now, both under ``torchkiln``. A package's row covers its modules.
# A row whose call has changed leads to an adapter.
ALIASES = {
    **{name: f"core.{name}" for name in ("console", "files", "process", "resources", "shards", "units")},
    **{name: f"catalog.{name}" for name in ("gpus", "manylinux", "nvidia")},
    **{name: f"fetch.{name}" for name in ("conda", "venvs")},
    **{f"source.{name}": f"fetch.{name}" for name in ("archives", "download")},
    **{
        f"build.{name}": f"toolchain.{name}"
        for name in ("architectures", "cross_toolkit", "cuda", "environment", "failures", "hosts", "ninjalog")
    },
    "auditing": "api._auditing",
    "build.batching": "unity",
    "build.compiling": "build._compiling",
    "build.delivery": "api._delivery",
    "build.diagnosis": "api._doctor",
    "build.finish": "wheel",
    "build.gate": "build.option_check",
    "build.parts": "catalog.toolchains",
    "build.pipeline": "build._pipeline",
    "build.plan": "plan._options",
    "build.request": "plan._model",
    "build.timereport": "report.build_time",
    "build.toolchain": "toolchain._install",
    "inspect.archives": "core.archives",
    "matrix": "plan.matrix",
    "record": "formats.record",
    "build.compiling:bytes_per_job": "_adapters:bytes_per_job",
    "build.compiling:compile_tree": "_adapters:compile_tree",
    "build.compiling:jobs_for": "_adapters:jobs_for",
    "build.delivery:code_digest": "core._own_code:digest",
    "build.delivery:is_intact": "_adapters:is_intact",
    "build.delivery:withdraw": "_adapters:withdraw",
    "build.diagnosis:examine": "_adapters:examine",
    "build.finish:FinishSpec": "wheel:RepairSpec",
    "build.finish:finish_wheel": "wheel:repair_wheel",
    **{f"build.finish.{name}:finish": f"wheel.{name}:repair" for name in ("linux", "macos", "windows")},
    "build.finish.spec:FinishSpec": "wheel:RepairSpec",
    "build.parts:Part": "catalog.toolchains:Component",
    "build.pipeline:build": "_adapters:build",
    "build.plan:Packages": "toolchain._spec:Packages",
    "build.plan:Plan": "_adapters:Plan",
    "build.plan:make": "_adapters:make",
    "build.request:CacheSettings": "config:CacheSettings",
    "build.request:Request": "_adapters:Request",
    "build.request:parse_assignments": "plan._options:parse_assignments",
    **{f"build.toolchain:{name}": f"_adapters:{name}" for name in ("ensure", "programs", "settings")},
    "cli:check_folder": "api._context:check_folder",
    "cli.build:add_target_options": "cli._options:add_target_options",
    "cli.build:target_request": "_adapters:target_request",
    "cli.probe:opened": "api._probe:opened",
    "cli.probe:policy_for": "_adapters:policy_for",
    "cli.probe:wheels_of": "_adapters:wheels_of",
    "inspect.model:Damaged": "core.archives:Damaged",
    "matrix:Settings": "config:CiSettings",
    **{
        f"{module}:{name}": f"core.archives:{name}"
        for module in ("rewrite.wheel", "source.archives")
        for name in ("MAX_BYTES", "MAX_MEMBERS")
    },
    "source.archives:is_inside": "core.archives:is_inside",
    "source.git:without_password": "core._secrets:without_password",
    "verify.upstream.suites:SCOPES": "config._sections:SCOPES",
}


def _moved(module: str) -> str | None:
    """The present name of an old module; None if it has not moved."""
    package, _, last = module.rpartition(".")
    if module in ALIASES or not package:
        return ALIASES.get(module)
    return f"{now}.{last}" if (now := _moved(package)) else None


def _lost_names() -> dict[str, dict[str, str]]:
    """For each of today's modules, the old names that it no longer defines, and where they are."""
    lost: dict[str, dict[str, str]] = {}
    for old, now in ALIASES.items():
        module, _, name = old.partition(":")
        if name:
            lost.setdefault(_moved(module) or module, {})[name] = f"torchkiln.{now}"
    return lost


_LOST = _lost_names()


class _Alias(Loader):
    """Makes an old module's name stand for the very module that replaced it."""

    def exec_module(self, module: ModuleType) -> None:
        now = _moved(module.__name__.removeprefix("torchkiln."))
        sys.modules[module.__name__] = importlib.import_module(f"torchkiln.{now}")


class _Forwarding(SourceFileLoader):
    """Loads one of today's modules, and lets it answer for the names that it has lost."""

    def exec_module(self, module: ModuleType) -> None:
        lost = _LOST[self.name.removeprefix("torchkiln.")]

        def forward(name: str) -> object:
            if name not in lost:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            return pkgutil.resolve_name(lost[name])

        super().exec_module(module)
        vars(module)["__getattr__"] = forward


class _Finder(MetaPathFinder):
    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        top, _, module = fullname.partition(".")
        if top != "torchkiln":
            return None
        if _moved(module):
            return ModuleSpec(fullname, _Alias())
        if module in _LOST and (spec := PathFinder.find_spec(fullname, path)) and spec.origin:
            spec.loader = _Forwarding(fullname, spec.origin)
            return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder())
