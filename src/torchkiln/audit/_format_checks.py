"""What a processor, a loader or an installer refuses in a single file."""

import re
from collections import Counter
from collections.abc import Iterator

from torchkiln.audit import loading_checks
from torchkiln.audit._causes import listing
from torchkiln.audit.model import Finding, Severity
from torchkiln.audit.subject import Subject
from torchkiln.catalog.manylinux import numbers

_FIRST_STRICT_SDK = (15, 0)
_ABOVE_BASELINE = re.compile(
    r"-m(arch|cpu)=(?!(x86-64(-v2)?|nocona|core2|nehalem|power8|generic|armv8(\.0)?-a(\+(crc|crypto|simd|fp|no\w+))*)$).*"
    r"|-m(avx|amx|fma|f16c|bmi)[\w.-]*|[/-]arch:AVX\w*|-xHost"
)


def cpu_baseline(subject: Subject) -> Iterator[Finding]:
    artifact, claims = subject.artifact, subject.claims
    # Every Mac with an Arm processor has ARMv8.4.
    if (claims.system, claims.machine) == ("darwin", "aarch64"):
        return
    severity: Severity = "warning" if loading_checks.is_for_this_site(subject) else "error"
    remedy = "Compile for the baseline, without -march=native. If only such processors are meant, waive this."
    for name, binary in artifact.binaries.items():
        words = binary.marks.get("flags", "").split()
        # The last -march is the one that counts.
        overridden = [word for word in words if word.startswith("-march=")][:-1]
        flags = [word for word in words if _ABOVE_BASELINE.fullmatch(word) and word not in overridden]
        if flags:
            harm = ", so it dies with 'Illegal instruction' on processors that lack what that allows"
            yield listing("cpu-baseline", severity, name, "it was compiled with ", flags, harm, remedy)
        elif binary.above_baseline:
            harm = f" without a test, so it dies with 'Illegal instruction' on older {binary.machines[0]} processors"
            used = severity if loading_checks.is_used(subject, name) else "warning"
            yield listing("cpu-baseline", used, name, "it uses ", [binary.above_baseline], harm, remedy)


def load_commands(subject: Subject) -> Iterator[Finding]:
    for name, binary in subject.artifact.binaries.items():
        if binary.format != "macho":
            continue
        # dyld holds a binary only to the rules that its SDK knew.
        spared = (1, 0) < numbers(binary.marks.get("sdk", "0")) < _FIRST_STRICT_SDK
        severity: Severity = "warning" if spared else "error"
        for kind, texts in (("LC_RPATH", binary.rpath), ("LC_LOAD_DYLIB", (*binary.needed, *binary.optional))):
            if twice := [text for text, count in Counter(texts).items() if count > 1]:
                harm = " twice, which macOS 15.4 and later refuse" + " once it is linked with their SDK" * spared
                remedy = "Give the linker each once, or remove the repeat with install_name_tool."
                yield listing("load-commands", severity, name, f"it has the {kind} ", twice, harm, remedy)
        if "signature" in binary.marks and binary.machines[0] == "aarch64":
            message = f"it {binary.marks['signature']}, so macOS on Apple silicon kills the process that loads it"
            yield Finding("load-commands", "error", name, message, "Sign it after the last edit: codesign -f -s -")


def modes(subject: Subject) -> Iterator[Finding]:
    for name, binary in subject.artifact.binaries.items():
        program = binary.executable and binary.format != "pe" and "bin" in name.split("/")
        if program and not subject.artifact.members[name].executable:
            yield Finding(
                "layout",
                "error" if loading_checks.is_used(subject, name) else "warning",
                name,
                "the program has no execute permission, so it cannot be started",
                "Pack it with a tool that keeps file modes; in an installation, run chmod +x on it.",
            )


def archive(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    for name, fault in artifact.malformed.items():
        message = f"{fault}, so uv and other strict tools refuse the archive"
        severity: Severity = "error" if artifact.kind == "wheel" else "warning"
        yield Finding("wheel-record", severity, name, message, "Pack it again, with `wheel pack` for a wheel.")
    if subject.claims.system in ("darwin", "windows"):
        folded = Counter(name.lower() for name in artifact.members)
        for name in (name for name in artifact.members if folded[name.lower()] > 1):
            message = "its name differs from another only in letter case, so one overwrites the other when installed"
            yield Finding("layout", "warning", name, message, "Keep one of them.")
