"""From a target, a build record and ``--expect`` words to a policy."""

from collections.abc import Mapping, Sequence
from typing import cast, get_args

from msgspec.structs import replace

from torchkiln.audit import features
from torchkiln.audit.findings import CHECKS, Policy
from torchkiln.errors import UsageError, unknown
from torchkiln.model import gpus
from torchkiln.model.record import BuildRecord
from torchkiln.model.targets import CuptiMode, Flag, Platform, Target, switch


def _features(flags: Mapping[str, Flag], backend: str) -> dict[str, bool]:
    stated = {name: switch(str(value)) for name, value in flags.items() if name in features.NAMES}
    implied = {"USE_CUDA": backend == "cuda", "USE_MPS": backend == "mps"}
    return implied | {name: value == "ON" for name, value in stated.items() if value}


def of_target(target: Target) -> Policy:
    for waiver in target.waivers:
        if waiver.check.lower() not in CHECKS:
            raise unknown(f"check in a waiver of {target.name}:", waiver.check, CHECKS)
    return Policy(
        features=_features(target.flags, target.backend),
        cupti=target.cupti,
        arch=gpus.parse_archs(target.fixed_arch),
        platform=target.platform,
        cpu=target.cpu,
        deployment_target=target.deployment_target,
        waivers=target.waivers,
    )


def of_record(record: BuildRecord, platform: Platform | None) -> Policy:
    """A feature that was taken "if available" must be as the build recorded it."""
    settled = {name: record.effective.get(name, "OFF") for name in record.requested}
    flags = {name: value if switch(value) else settled[name] for name, value in record.requested.items()}
    return Policy(
        features=_features(flags, record.backend) | (record.base.features if record.base else {}),
        cupti=record.cupti,
        arch=gpus.parse_archs(record.arch),
        platform=platform,
        cpu=record.cpu,
        deployment_target=record.deployment_target,
        waivers=record.waivers,
    )


def with_expectations(policy: Policy, words: Sequence[str]) -> Policy:
    for word in words:
        key, equals, value = (part.strip() for part in word.partition("="))
        if not equals:
            raise UsageError(f"--expect {word!r} is not KEY=VALUE", "Write USE_MKLDNN=ON, cupti=shared or arch=9.0.")
        if key.lower() == "arch":
            policy = replace(policy, arch=gpus.parse_archs(value))
        elif key.lower() == "cupti":
            mode = "off" if value.lower() == "none" else value.lower()
            if mode not in get_args(CuptiMode):
                raise unknown("CUPTI mode", value, get_args(CuptiMode))
            policy = replace(policy, cupti=cast(CuptiMode, mode))
        elif (name := key.upper()) not in features.NAMES:
            raise unknown("--expect key", key, [*features.NAMES, "arch", "cupti"])
        elif not switch(value):
            raise UsageError(f"--expect {name} takes ON or OFF, not {value!r}", f"Write {name}=ON.")
        else:
            wanted = policy.features | {name: switch(value) == "ON"}
            policy = replace(policy, features=wanted, insisted=policy.insisted | {name})
    return policy
