"""The options that change what is built, which several commands share."""

import argparse
from pathlib import Path
from typing import get_args

from torchkiln import api
from torchkiln.core import units
from torchkiln.model import targets
from torchkiln.model.targets import Supplier
from torchkiln.plan import Profile
from torchkiln.plan.choices import parse_extensions
from torchkiln.plan.cmake_options import parse_assignments


def add_target_options(parser: argparse.ArgumentParser) -> None:
    """The options that change what a build needs; ``doctor`` takes them too."""
    add = parser.add_argument
    add("--release", metavar="X.Y|X.Y.Z|latest", help="the PyTorch to build; default: that of the target or the source")
    add(
        "--profile",
        type=str.lower,
        choices=get_args(Profile),
        default="release",
        help="quick is unoptimised, for diagnosis; default: release",
    )
    add("--python", metavar="LIST", help="such as 3.12,3.13t; default: the running one, if the release supports it")
    add("--cpu", metavar="LEVEL", help="the oldest processor, such as x86-64-v3 or armv8.2-a; default: any")
    add("--cuda", metavar="VERSION", help="the toolkit to install, such as 12.6; default: the release's")
    add("--cuda-home", type=Path, metavar="DIR", help="use this installed toolkit")
    add("--arch", metavar="LIST", help="capabilities or GPU names, such as '8.0 9.0+PTX', h100 or native")
    add("--cupti", type=str.lower, choices=get_args(targets.CuptiMode), help="how the profiler gets CUPTI")
    add(
        "--toolchain", type=str.lower, choices=get_args(Supplier), help="pinned packages (default) or the machine's own"
    )
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a CMake option; may repeat")
    add(
        "--source",
        metavar="submodule|mirror|auto|PATH",
        help="where the tree comes from; default: submodule, or with --locked the lock's",
    )
    add("--ref", help="the tag, branch or commit to check the submodule out at")
    add("--base", metavar="official|WHEEL", help="keep that wheel's CPU libraries, and compile only those for CUDA")
    add("--nightly", action="store_true", help="version the wheel X.Y.Z.devYYYYMMDD, by the day of its commit")
    add("--local-version", metavar="LABEL", help="what follows the + in the version; default: cpu, cu126 and so on")
    add(
        "--with",
        action="append",
        default=[],
        metavar="LIST",
        help="also build these: torchvision,flash-attn",
    )
    add("--build-dir", type=Path, metavar="DIR", help="where the build works; default: a folder in the cache")


def add_budget_and_shard(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--time-budget",
        type=units.parse_duration,
        metavar="5h30m",
        help="stop after this long with status 75; the same command continues",
    )
    add("--shard", type=units.parse_shard, metavar="K/N", help="compile one slice into the compiler cache")


def overrides(arguments: argparse.Namespace) -> api.Overrides:
    given = {name: value for name, value in vars(arguments).items() if name in api.Overrides.__struct_fields__}
    extensions = parse_extensions(getattr(arguments, "with"))
    return api.Overrides(**given, options=parse_assignments(arguments.set), extensions=extensions)
