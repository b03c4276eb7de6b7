"""How a build of torch is linked to CUPTI."""

from collections.abc import Mapping

from torchkiln.audit import features as feature_facts
from torchkiln.audit.findings import Linkage
from torchkiln.devices.cuda import libraries as nvidia
from torchkiln.inspect.artifact import Artifact
from torchkiln.inspect.binaries import stem


def is_cupti(name: str) -> bool:
    library = nvidia.library_for(name.rpartition("/")[2])
    return library.name == "cupti" if library else stem(name) == "cupti"


def needs(artifact: Artifact) -> dict[str, str]:
    """Each name under which CUPTI is asked for, with a binary that asks."""
    asked = ((n, m) for m, b in artifact.binaries.items() if not b.executable for n in (*b.needed, *b.optional))
    return {needed: member for needed, member in sorted(asked, reverse=True) if is_cupti(needed)}


def linkage(artifact: Artifact, features: Mapping[str, bool | None]) -> Linkage | None:
    if needs(artifact):
        copies = (name for name, binary in artifact.binaries.items() if is_cupti(name) or is_cupti(binary.soname or ""))
        return "bundled" if any(copies) else "shared"
    marks, defines = artifact.marks("torch_cpu"), feature_facts.defines_of(artifact)
    if "cupti_symbol" in marks:
        return "static"
    # Until 2.12 the flags say when CUPTI is absent; later ones say when it is present.
    compiled_out = defines is not None and (
        "LIBKINETO_NOCUPTI" in defines
        or not any(name.startswith("LIBKINETO_NO") or name == "HAS_CUPTI" for name in defines)
    )
    if compiled_out or "symbol_table" in marks or False in (features["USE_CUDA"], features["USE_KINETO"]):
        return "none"
    return None
