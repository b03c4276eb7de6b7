"""What a tree's wheel will require, asked of the tree before anything is compiled."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from pyproject_hooks import BuildBackendHookCaller

from torchkiln import source
from torchkiln.build import _no_network, _pep517
from torchkiln.core import _ambient, _scratch, console, files, process
from torchkiln.errors import KilnError
from torchkiln.fetch import _wheels, venvs
from torchkiln.plan import Plan
from torchkiln.toolchain import environment


def of(plan: Plan, tree: source.Tree) -> Sequence[str]:
    """The Requires-Dist lines, less those of extras. The answer is kept in the cache."""
    kept = _wheels.choice_file(tree.record.sha256, plan.version, plan.extra_requirements)
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(kept.read_bytes(), type=list[str])
    with _scratch.folder(files.cache_dir() / "venvs", "metadata") as work:
        python = venvs.ensure(work / "venv", venvs.find_python(plan.target.python[0]), _pep517.requirements(tree.path))
        try:
            metadata = _metadata(plan, tree.path, python, work).read_bytes()
        except KilnError as problem:
            console.warn(f"the tree does not say what its wheel requires, so probes may need a network: {problem}")
            return plan.extra_requirements
    stated = parse_email(metadata)[0].get("requires_dist", [])
    lines = [line for line in stated if "extra" not in str(Requirement(line).marker)]
    files.write_if_changed(kept, msgspec.json.encode(lines))
    return lines


def _metadata(plan: Plan, tree: Path, python: Path, work: Path) -> Path:
    env = _no_network.environment(environment.inherited(_ambient.env())) | {
        "PYTORCH_BUILD_NUMBER": "1",
        "PYTORCH_BUILD_VERSION": plan.version,
        "PYTORCH_EXTRA_INSTALL_REQUIREMENTS": " | ".join(plan.extra_requirements),
    }
    if not _pep517.uses_scikit_build(tree):
        # The hook of PEP 517 runs `dist_info`, for which upstream's setup.py may compile everything first.
        # With `egg_info` it does not, but it writes into its tree.
        assert plan.source.origin is not None
        copy = source.prepare(plan.source.origin, plan.target, work / "src").path
        process.run([python, "setup.py", "egg_info", "--egg-base", work], cwd=copy, env=env)
        return next(work.glob("*.egg-info/PKG-INFO"))

    def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        process.run(cmd, cwd=tree, env={**env, **(extra_environ or {})})

    hooks = BuildBackendHookCaller(str(tree), _pep517.backend_of(tree), runner=run, python_executable=str(python))
    return work / hooks.prepare_metadata_for_build_wheel(str(work), _allow_fallback=False) / "METADATA"
