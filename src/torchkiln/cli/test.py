"""``torchkiln test``"""

import argparse
import dataclasses
import math
import signal
import time
from pathlib import Path

from torchkiln import config, console, files, record, units
from torchkiln.cli import add_format, check_folder, positive, probe
from torchkiln.errors import BudgetSpent, UsageError
from torchkiln.report import document
from torchkiln.report import tests as report
from torchkiln.verify import probes
from torchkiln.verify.installation import Installation
from torchkiln.verify.upstream import history, merge, results, running, setting, suites


def add_arguments(parser: argparse.ArgumentParser) -> None:
    probe.add_subject_options(parser)
    add = parser.add_argument
    add(
        "--suite",
        type=str.lower,
        default="smoke",
        metavar="NAME",
        help="smoke (default), core, inductor or yours",
    )
    add(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="only the tests with such names; may repeat",
    )
    add("--probe", action="store_true", help="run the probes first; of several shards, the first does")
    add("--source", metavar="auto|submodule|mirror|PATH", help="for the tests; default: the build's")
    add("--ref", help="the tag or commit to take the tests from")
    add("--shard", type=units.parse_shard, metavar="K/N", help="run one slice, balanced by recorded durations")
    add("--merge", nargs="+", type=Path, metavar="FILE", help="run nothing: join the shards' results.json")
    add("--jobs", type=positive, metavar="N", help="default: what the cores and the memory allow")
    add("--timeout", type=units.parse_duration, default=900.0, metavar="15m", help="for each test")
    add("--time-budget", type=units.parse_duration, metavar="30m", help="then stop with status 75")
    add(
        "--history",
        type=Path,
        metavar="FILE",
        help=f"default: {history.FILE_NAME} beside the reports' folder",
    )
    add("--update-baseline", action="store_true", help="accept what is collected now as the standard")
    add(
        "--strict",
        action="store_true",
        help="fail on flaky tests, stale skips and changes in what is collected",
    )
    add("--out", type=Path, metavar="DIR", help="for the reports; default: dist/TARGET/test-SUITE")
    add_format(parser, "markdown", "html")


def run(arguments: argparse.Namespace) -> int:
    settings = config.load()
    target = settings.target(arguments.target) if arguments.target is not None else None
    if arguments.update_baseline and (arguments.only or arguments.shard):
        raise UsageError("a part of a suite cannot be its baseline", "Use --update-baseline on a whole run or --merge.")
    wheels = [] if arguments.merge else probe.wheels_of(arguments, target)
    built = record.beside(wheels[0]) if wheels and wheels[0] else None
    name = target.name if target else built.target if built else "other"
    shard = f"-{arguments.shard.number}-of-{arguments.shard.total}" if arguments.shard else ""
    kind = "merged" if arguments.merge else "only" if arguments.only else arguments.suite
    out = check_folder(arguments.out or Path("dist", name, f"test-{kind}{shard}"))
    remembered = arguments.history or out.parent / history.FILE_NAME
    known = history.read(remembered)
    if arguments.merge:
        parts = [results.read(path) for path in arguments.merge]
        runs = merge.merge([run for part in parts for run in part.runs], strict=arguments.strict)
        done = results.Results(runs=runs, probes=[one for part in parts for one in part.probes])
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        done = _test(arguments, settings, target, wheels, known, out)
    for one in done.runs:
        if one.status != "incomplete" and not one.shard and not arguments.only:
            history.remember(remembered, one, new_baseline=arguments.update_baseline)
    _report(done, out, arguments.format)
    if not arguments.merge and any(one.status == "incomplete" for one in done.runs):
        raise BudgetSpent("the time budget is spent", "Run the same command to continue.")
    return int(not done.passed)


def _command(arguments: argparse.Namespace, installed: Installation) -> list[str]:
    words = ["torchkiln", "test", *([str(installed.artifact)] if installed.artifact else [])]
    for option in ("python", "target", "suite", "source", "ref", "require_device"):
        if (value := getattr(arguments, option)) is not None:
            words += [f"--{option.replace('_', '-')}", value]
    return words


def _test(
    arguments: argparse.Namespace,
    settings: config.Config,
    target: config.Target | None,
    wheels: list[Path | None],
    known: history.History,
    out: Path,
) -> results.Results:
    suite = suites.load_suite(settings, arguments.suite)
    order = running.Order(
        name=arguments.suite,
        suite=suite,
        skips=suites.load_skips(settings),
        only=arguments.only,
        device="none",
        shard=arguments.shard,
        jobs=arguments.jobs,
        timeout=arguments.timeout,
        strict=arguments.strict,
        history=history.History(schema=known.schema, durations=known.durations) if arguments.update_baseline else known,
        deadline=time.monotonic() + (arguments.time_budget or math.inf),
    )
    probing = arguments.probe and (not order.shard or order.shard.number == 1)
    done = results.Results(runs=[], probes=[])
    for wheel in wheels[:1] if suite.one_python else wheels:
        extras = [*suite.requirements, *(probes.REQUIREMENTS if probing else ())]
        with probe.opened(wheel, arguments.python, extras) as installed:
            backend = installed.built.backend if installed.built else target.backend if target else "cpu"
            device = arguments.require_device or ("none" if backend == "cpu" else backend)
            # The source is the same for every target; this one only helps to fetch it.
            origin = setting.origin_for(installed, settings.target("linux-cpu"), arguments.source, arguments.ref)
            if probing:
                done.probes.append(
                    probes.run(installed, probe.policy_for(installed, target), device, (), probe.TIMEOUT)
                )
            this = dataclasses.replace(order, device=device, command=_command(arguments, installed))
            own = target or settings.targets.get(installed.built.target if installed.built else "")
            done.runs.append(running.run(this, installed, own, origin, out))
        if done.runs[-1].status == "incomplete":
            return done
    running.forget(out, order.shard)
    return done


def _report(done: results.Results, out: Path, style: str) -> None:
    blocks = report.blocks(done)
    files.write_if_changed(out / "results.json", console.to_json(done))
    files.write_if_changed(out / "junit.xml", report.as_junit(done))
    files.write_if_changed(out / "report.md", document.as_markdown(blocks) + "\n")
    files.write_if_changed(out / "report.html", document.as_html(blocks, report.TITLE))
    console.step(f"The reports are in {out}")
    if style == "json":
        console.print_json(done)
    else:
        print(document.render(blocks, style, report.TITLE))
