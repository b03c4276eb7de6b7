"""The form of a manual run: its fields, the release that suits them, and refusals in its words."""

import re
from collections.abc import Callable

import msgspec
from msgspec.structs import asdict

from torchkiln.errors import KilnError, UsageError
from torchkiln.model import architectures, gpus, releases
from torchkiln.model.versions import version_of
from torchkiln.plan import Overrides, Plan
from torchkiln.plan.draft import Refusal

# Each field, and how its description in release.yml starts. GitHub shows that in place of the name.
LABELS = {
    "release": "PyTorch release",
    "cuda": "CUDA toolkit",
    "arch": "GPU architectures",
    "python": "Pythons",
    "extensions": "Extensions",
}
OPTIONS = {name: name for name in LABELS} | {"extensions": "with"}
"""The option of ``torchkiln build`` that each field is."""
_OPTION = re.compile(rf"--({'|'.join(OPTIONS.values())})(?![\w-])(?: ('[^']*'|\d[\w.,+]*\w))?")
_NEEDS_A_SHELL = re.compile(r"(?<![\w-])--[a-z]|`torchkiln ")


class Inputs(msgspec.Struct, frozen=True):
    """``KILN_CHOICES``. An input that is left empty changes nothing."""

    release: str | None = None
    cuda: str | None = None
    arch: str | None = None
    python: str | None = None
    extensions: str | None = None


def read(text: str) -> dict[str, str]:
    """The fields that were filled in."""
    try:
        inputs = msgspec.json.decode(text, type=Inputs | None) or Inputs()
    except msgspec.DecodeError as problem:
        raise UsageError(f"KILN_CHOICES cannot be read: {problem}", 'Write it as {"release": "2.9"}.') from problem
    filled = {name: value.strip() for name, value in asdict(inputs).items() if value and value.strip()}
    if architectures.names_native([filled.get("arch", "")]):
        raise UsageError(
            "native means the GPU of the machine that builds, and that is a runner",
            f'Put the name that nvidia-smi prints on your machine, such as RTX 4090, into "{LABELS["arch"]}".',
        )
    return filled


def suitable_release(planned: Callable[[str | None], Plan]) -> str | None:
    """The release to name, or None if the target's own suits the other fields. `planned` makes a release's plan.

    The nearest comes first, and newer before older. One that was made for the GPUs beats one that only builds.
    """
    own = version_of(releases.DEFAULT)
    listed = releases.newest_of_each_series()
    newer = [version for version in listed if version_of(version) > own]
    older = [version for version in reversed(listed) if version_of(version) < own]
    possible = []
    for version in (None, *newer, *older):
        try:
            plan = planned(version)
        except KilnError:
            continue
        limits = plan.release.row.cuda
        if all(architectures.is_made_for(limits, arch) for arch in gpus.parse_archs(plan.target.arch)):
            return version
        possible.append(version)
    return possible[0] if possible else None


def in_its_words(problem: KilnError) -> UsageError:
    """Someone who has a browser can change the fields, and cannot run a command."""
    advice = problem.advice if isinstance(problem, Refusal) else problem.remedy or ""
    sentences = re.split(r"(?<=[.?])\s+", _OPTION.sub(_as_field, advice))
    usable = [sentence for sentence in sentences if not _NEEDS_A_SHELL.search(sentence)]
    remedy = " ".join(usable)
    ways = _ways(problem) if isinstance(problem, Refusal) else []
    if ways:
        heading = "Run the workflow again with" + (":" if len(ways) == 1 else " one of these:")
        remedy = "\n  ".join([f"{remedy} {heading}".strip(), *ways])
    elif isinstance(problem, Refusal) or usable != sentences:
        remedy = f"{remedy} Run the workflow again with other values, or build on a machine of your own.".strip()
    return UsageError(_OPTION.sub(_as_field, problem.message), remedy)


def _as_field(option: re.Match[str]) -> str:
    name = next(name for name, spelled in OPTIONS.items() if spelled == option[1])
    field = f'the field "{LABELS[name]}"'
    value = (option[2] or "").strip("'")
    return f"{value} in {field}" if value else field


def _ways(refusal: Refusal) -> list[str]:
    """Each alternative that the form can express, as the fields to change."""
    asked, ways = asdict(refusal.asked), []
    for alternative in refusal.alternatives:
        changed = [name for name, value in asdict(alternative).items() if value != asked[name]]
        if changed and set(changed) <= LABELS.keys():
            ways.append("; ".join(_setting(name, alternative) for name in changed))
    return list(dict.fromkeys(ways))


def _setting(name: str, overrides: Overrides) -> str:
    value = ",".join(overrides.extensions) if name == "extensions" else getattr(overrides, name)
    return f'"{LABELS[name]}" set to {value}' if value else f'"{LABELS[name]}" left empty'
