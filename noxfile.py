# /// script
# requires-python = ">=3.11"
# dependencies = ["nox>=2026.10.20"]
# ///
"""Sessions for every target, and for work on torchkiln. Options after ``--`` go to the command."""

import os
import shutil
import signal
import sys
from pathlib import Path

import nox
from nox.command import CommandFailed

sys.path.insert(0, str(Path(__file__).resolve().parent))
from ci import checkout, signals

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.error_on_missing_interpreters = True
nox.options.reuse_venv = "yes"

# Time for a build to stop its compilers and save its state after a signal, before nox kills it.
STOP_SECONDS = 60
# Nox passes only Ctrl-C on, as SIGTERM after a wait. On Windows that is the kill, and Ctrl-C arrives by itself.
INTERRUPT_SECONDS = STOP_SECONDS if os.name == "nt" else 0.1
REFERENCE = "docs/reference/commands.md"
CLOSED_PORT = "http://127.0.0.1:9"
signals.on_stop(signal.default_int_handler)


def run(session: nox.Session, *arguments: str, groups: tuple[str, ...] = (), env: dict[str, str] | None = None) -> None:
    """Run ``python -m`` with this checkout installed. Nox would turn every failure into status 1."""
    requirements = nox.project.dependency_groups(nox.project.load_toml(checkout.PYPROJECT), *groups)
    checkout.install_once(
        Path(session.virtualenv.location),
        requirements,
        lambda words: session.install(*words, env=checkout.installer_env()),
    )
    try:
        session.run(
            "python",
            "-m",
            *arguments,
            stderr=None,
            env=signals.launcher_env() | (env or {}),
            interrupt_timeout=INTERRUPT_SECONDS,
            terminate_timeout=STOP_SECONDS,
        )
    except CommandFailed as failure:
        if failure.return_code and failure.return_code > 1:
            raise SystemExit(failure.return_code) from None
        raise


@nox.session
def lint(session: nox.Session) -> None:
    """Check the code with ruff and import-linter, the workflows with actionlint and zizmor, and the reference."""
    run(session, "ruff", "check", groups=("lint",))
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache", "--no-logo")
    session.run("python", "-m", "ci.lint")
    session.run("python", "-m", "cogapp", "--check", "--check-fail-msg=Run `nox -s reference`.", REFERENCE)


@nox.session(default=False)
def reference(session: nox.Session) -> None:
    """Write the command reference from the command line's parsers."""
    run(session, "cogapp", "-r", "-U", REFERENCE, groups=("lint",))


@nox.session
def types(session: nox.Session) -> None:
    """Check types with mypy."""
    run(session, "mypy", *session.posargs, groups=("types",))


def pytest(session: nox.Session, *arguments: str, env: dict[str, str] | None = None) -> None:
    # Container images often set this. Each of the hundreds of interpreters that the tests start would compile anew.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    run(session, "pytest", "-n", "auto", "--maxprocesses=8", *arguments, *session.posargs, groups=("test",), env=env)


@nox.session
def tests(session: nox.Session) -> None:
    """Run torchkiln's own tests."""
    pytest(session)


@nox.session(default=False)
def offline(session: nox.Session) -> None:
    """Run the tests that need no compiler and no network, with an empty cache."""
    caches = Path(session.create_tmp()).absolute() / "caches"
    shutil.rmtree(caches, ignore_errors=True)
    env = {"TORCHKILN_CACHE": str(caches / "torchkiln"), "UV_CACHE_DIR": str(caches / "uv")}
    # pytest-socket guards the tests' own process. The programs that they start are sent to a closed port.
    for name, value in (("http_proxy", CLOSED_PORT), ("https_proxy", CLOSED_PORT), ("no_proxy", "127.0.0.1,localhost")):
        env |= {name: value, name.upper(): value}
    pytest(session, "-m", "not toolchain and not network and not slow", env=env)


@nox.session(default=False)
def miniature(session: nox.Session) -> None:
    """Build, audit and import the miniature PyTorch through the real sessions: nox -s miniature -- [TARGET]"""
    session.env["PYTHONPATH"] = str(checkout.ROOT / "tests")
    run(session, "support.miniature", *session.posargs, groups=("test",))


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Run a benchmark beside its peers: nox -s bench -- NAME [OPTION ...]"""
    run(session, "benchmarks", *session.posargs, groups=("bench",))


@nox.session(default=False)
def rehearse(session: nox.Session) -> None:
    """Run a route that users take, against local stand-ins: nox -s rehearse -- NAME [OPTION ...]"""
    run(session, "rehearsals", *session.posargs, groups=("test",))


@nox.session(default=False)
def chaos(session: nox.Session) -> None:
    """Disturb builds of the miniature at random, and check what comes of it: nox -s chaos -- --seed N --rounds R"""
    run(session, "rehearsals", "chaos", *session.posargs, groups=("test",))


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Feed the binary readers damaged files: nox -s fuzz -- --seed N --seconds S"""
    run(session, "rehearsals", "fuzz", *session.posargs, groups=("test",))


@nox.session(default=False)
def official(session: nox.Session) -> None:
    """Hold each release's facts against its official wheels: nox -s official -- [RELEASE ...]"""
    run(session, "rehearsals", "official", *session.posargs)


@nox.session(default=False)
def corpus(session: nox.Session) -> None:
    """Download published packages and compare the audit with their known answers."""
    run(session, "benchmarks", "corpus", *session.posargs)


@nox.session(default=False)
def torchkiln(session: nox.Session) -> None:
    """Run any command: nox -s torchkiln -- doctor linux-cuda"""
    run(session, "torchkiln", *session.posargs)


@nox.session(default=False)
def ci(session: nox.Session) -> None:
    """Run a step of a GitHub workflow: nox -s ci -- STEP [OPTION ...]"""
    run(session, "ci", *session.posargs)


def add_session(stage: str, target: str) -> None:
    summary, command = checkout.STAGES[stage]

    def forward(session: nox.Session) -> None:
        run(session, "torchkiln", *command, target, *session.posargs)

    forward.__doc__ = f"{summary}: {target}."
    nox.session(name=f"{stage}-{target}", tags=[stage], default=False)(forward)


for _target in checkout.target_names(checkout.ROOT):
    for _stage in checkout.STAGES:
        add_session(_stage, _target)
