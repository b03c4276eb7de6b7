"""``torchkiln build``"""

import argparse
import os
import signal
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from torchkiln import config, console, record, source, units, venvs
from torchkiln.build import compiler_cache, configure, cuda, environment, pipeline, plan, toolchain
from torchkiln.build.request import CacheSettings, Profile, Request, parse_assignments
from torchkiln.cli import add_format, check_folder, positive
from torchkiln.errors import UsageError


def add_target_options(parser: argparse.ArgumentParser) -> None:
    """The options that change what a build needs; ``doctor`` takes them too."""
    add = parser.add_argument
    add("--profile", type=str.lower, choices=get_args(Profile), default="release", help="default: release")
    add("--python", metavar="LIST", help="such as 3.12,3.13; default: the one that runs torchkiln")
    add("--cuda", metavar="VERSION", help="the toolkit to install, such as 12.6")
    add("--cuda-home", type=Path, metavar="DIR", help="use this installed toolkit")
    add("--arch", metavar="LIST", help="capabilities or GPU names, such as '8.0 9.0+PTX' or h100")
    add("--cupti", type=str.lower, choices=get_args(config.CuptiMode), help="how the profiler gets CUPTI")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a CMake option; may repeat")
    add("--source", default="auto", metavar="auto|submodule|mirror|PATH", help="default: auto")
    add("--ref", help="the tag, branch or commit to check the submodule out at")
    add("--build-dir", type=Path, metavar="DIR", help="default: a folder in the cache")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET")
    add_target_options(parser)
    add("--jobs", type=positive, metavar="N", help="default: what the cores and the memory allow")
    add("--time-budget", type=units.parse_duration, metavar="5h30m", help="then stop with status 75")
    add("--shard", type=units.parse_shard, metavar="K/N", help="compile one slice into the compiler cache")
    add("--stop-after", type=str.lower, choices=("source", "configure"))
    add("--no-batch", action="store_true", help="compile file by file")
    add("--keep-going", action="store_true", help="after an error, compile all that can be")
    add("--dry-run", action="store_true", help="show the plan; download and write nothing")
    add("--out", type=Path, metavar="DIR", help="default: dist/TARGET")
    add_format(parser)


def target_request(settings: config.Config, name: str, arguments: argparse.Namespace) -> Request:
    """The request that the options of `add_target_options` make."""
    target = settings.target(name)
    changes: dict[str, Any] = {"flags": target.flags | parse_assignments(arguments.set)}
    for key in ("python", "arch"):
        if getattr(arguments, key) is not None:
            changes[key] = (getattr(arguments, key),)
    changes |= {key: getattr(arguments, key) for key in ("cuda", "cupti") if getattr(arguments, key) is not None}
    home = arguments.cuda_home and arguments.cuda_home.expanduser().absolute()
    if home and target.backend != "cuda":
        raise UsageError(f"--cuda-home is given, but {target.name} is not a CUDA target", "Leave it out.")
    # A plan for another machine may name a toolkit that is not here.
    if home and (home.exists() or not getattr(arguments, "dry_run", False)):
        changes["cuda"] = cuda.read_toolkit(home).version
        if arguments.cuda not in (None, changes["cuda"]):
            raise UsageError(f"{home} holds CUDA {changes['cuda']}, not {arguments.cuda}", "Leave --cuda out.")
    return Request(
        target=replace(target, **changes),
        host=settings.host(),
        out=Path("dist", target.name).absolute(),
        profile=arguments.profile,
        arch_given=arguments.arch is not None,
        cuda_home=home,
        source=arguments.source,
        ref=arguments.ref,
        build_dir=arguments.build_dir and arguments.build_dir.expanduser().resolve(),
        cache=compiler_cache.with_environment(settings.section("cache", CacheSettings, CacheSettings()), os.environ),
    )


def run(arguments: argparse.Namespace) -> int:
    request = target_request(config.load(), arguments.target, arguments)
    request = replace(
        request,
        out=arguments.out.expanduser().absolute() if arguments.out else request.out,
        jobs=arguments.jobs,
        time_budget=arguments.time_budget,
        shard=arguments.shard,
        stop_after=arguments.stop_after,
        batch=not arguments.no_batch,
        keep_going=arguments.keep_going,
    )
    if arguments.dry_run:
        _show_plan(request, arguments.format)
        return 0
    check_folder(request.out)
    # CI runners and batch schedulers end a job with SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    wheels = pipeline.build(request)
    if arguments.format == "json":
        console.print_json(record.read(request.out / record.FILE_NAME) if wheels else {"schema": 1, "wheels": []})
    elif wheels:
        console.print_text("\n".join(map(str, wheels)))
    return 0


def _show_plan(request: Request, style: str) -> None:
    origin = source.describe(request.source, request.target, request.ref)
    made = plan.make(request, origin.kind, origin.release, venvs.RUNNING_VERSION)
    for warning in filter(None, (*made.warnings, environment.stray_warning(os.environ))):
        console.warn(warning)
    defines, env = toolchain.settings(made, {})
    target = made.target
    summary = {
        "target": target.name,
        "platform": target.platform.name,
        "profile": made.profile,
        "version": made.version,
        "python": target.python,
        "cuda": target.cuda,
        "arch": target.arch,
        "cupti": target.cupti,
        "out": str(request.out),
    }
    packages = {name: [s for s in group.specs if not s.startswith("!")] for name, group in made.packages.items()}
    if style == "json":
        details = {"source": origin, "toolchain": packages, "requested": made.requested}
        everything = configure.defines_for(made.requested, defines)
        console.print_json({"schema": 1, **summary, **details, "defines": everything, "environment": env})
        return
    sections = {
        "plan": {key: " ".join(v) if isinstance(v, tuple) else v for key, v in summary.items() if v},
        "source": {origin.kind: origin.release, **dict.fromkeys(origin.patches, "")},
        "toolchain": {name: ", ".join(specs) for name, specs in packages.items()},
    }
    blocks = [console.table((title, ""), list(rows.items())).replace("\n", "\n  ") for title, rows in sections.items()]
    for title, values in (("options", made.requested), ("toolchain settings", defines | env)):
        blocks.append("\n  ".join([title, *(f"{name}={value}" for name, value in values.items())]))
    console.print_text("\n\n".join(blocks))
