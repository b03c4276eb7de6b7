"""Collect one test file, then run the tests that the supervisor names, reporting each as it ends.

Usage: ``pytest_worker.py FILE DEVICE TIMEOUT COLLECTION_TIMEOUT``. Requests and replies are lines of JSON on the
original standard input and output; whatever the tests print goes to standard error. At a time limit the process
prints its stacks and ends itself, so it cannot hang on after its supervisor has died.
"""

from __future__ import annotations

import faulthandler
import json
import os
import re
import sys
import time
from typing import Any, TextIO

import pytest

MAX_DETAIL = 6000
# In the log, this parts what a test printed from what those before it did.
NEXT_TEST = b"\n--- the next test starts ---\n"
PYTEST_OPTIONS = (
    *("-c", os.devnull, "--rootdir=.", "--confcutdir=.", "-qq", "--no-summary", "--tb=native"),
    # What upstream's own pytest.ini asks for; its tests depend on these.
    *("--assert=plain", "--capture=sys", "-p", "no:warnings", "-o", "xfail_strict=true"),
    *("-p", "no:cacheprovider", "-p", "no:faulthandler"),
)


def device_fault(device: str) -> str:
    """Why `device` cannot compute, or nothing. Being listed as available is not enough."""
    if device == "none":
        return ""
    try:
        import torch

        if (torch.ones(1, device=device) + 1).item() != 2:
            return f"1 + 1 is not 2 on {device}"
    except Exception as problem:
        return f"{type(problem).__name__}: {problem}".splitlines()[0]
    return ""


def device_class(item: pytest.Item) -> str:
    """The device that upstream made this test's class for, or ``generic``."""
    owner = getattr(item, "cls", None)
    device = getattr(owner, "device_type", None)
    if isinstance(device, str) and re.fullmatch(r"[a-z]\w*", device):
        return device
    # Inductor's classes name their device under another attribute.
    device = getattr(owner, "device", None)
    return device if isinstance(device, str) and device in ("cpu", "cuda", "mps") else "generic"


def _text(value: object) -> str:
    text = str(value).encode("utf-8", "backslashreplace").decode()
    half = MAX_DETAIL // 2
    return text if len(text) <= MAX_DETAIL else f"{text[:half]}\n[...]\n{text[-half:]}"


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
    return _text(reason).removeprefix("Skipped: ")


def _verdict(reports: list[pytest.TestReport]) -> tuple[str, str]:
    failures = [report.longreprtext for report in reports if report.failed]
    if failures:
        return "failed", _text("\n".join(failures))
    for report in reports:
        if report.skipped:
            return ("xfailed", "") if hasattr(report, "wasxfail") else ("skipped", _skip_reason(report))
    return "passed", ""


def _cpu_seconds() -> float:
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


class Worker:
    """A pytest plugin that takes over the run loop."""

    def __init__(self, requests: TextIO, replies: TextIO, device: str, timeout: float) -> None:
        self.requests, self.replies, self.device, self.timeout = requests, replies, device, timeout
        self.reports: list[pytest.TestReport] = []
        self.errors: list[str] = []
        self.skips: list[str] = []
        self.fault = ""
        self.pid = os.getpid()

    def reply(self, **message: Any) -> None:
        if os.getpid() != self.pid:  # a test forked, and its child fell through into pytest
            os._exit(0)
        self.replies.write(json.dumps(message) + "\n")
        self.replies.flush()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.errors.append(report.longreprtext)
        elif report.skipped:
            self.skips.append(_skip_reason(report))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        self.fault = device_fault(self.device)
        faulthandler.cancel_dump_traceback_later()
        self.reply(
            tests={name: device_class(item) for name, item in items.items()},
            error=_text("\n".join(self.errors)),
            skipped="; ".join(self.skips),
            device_fault=self.fault,
        )
        for line in self.requests:
            batch = [items[name] for name in json.loads(line)]
            for index, item in enumerate(batch, 1):
                self.run(item, batch[index] if index < len(batch) else None)
        return True

    def run(self, item: pytest.Item, following: pytest.Item | None) -> None:
        self.reports.clear()
        started, cpu = time.perf_counter(), _cpu_seconds()
        os.write(2, NEXT_TEST)
        faulthandler.dump_traceback_later(self.timeout, file=2, exit=True)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        outcome, detail = _verdict(self.reports)
        fault = "" if self.fault else device_fault(self.device)
        faulthandler.cancel_dump_traceback_later()
        if fault:
            outcome, detail = (
                "failed",
                f"{detail}\n{self.device} was unusable after this test: {fault}".lstrip(),
            )
        self.reply(
            test=item.nodeid,
            outcome=outcome,
            seconds=round(time.perf_counter() - started, 4),
            cpu_seconds=round(_cpu_seconds() - cpu, 4),
            detail=detail,
            spoiled=bool(fault),
        )


def main() -> None:
    file, device, timeout, collection_timeout = sys.argv[1:]
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(2)
    faulthandler.dump_traceback_later(float(collection_timeout), file=2, exit=True)
    # Upstream's helpers parse the command line, and its tests import their neighbours.
    sys.argv[:] = [file]
    sys.path[0] = os.path.abspath(os.curdir)  # noqa: PTH100
    worker = Worker(requests, replies, device, float(timeout))
    sys.exit(pytest.main([*PYTEST_OPTIONS, file], plugins=[worker]))


if __name__ == "__main__":
    main()
