"""A target's ``toolchain``: which components are the site's own, and which are the pinned packages."""

import re
from collections.abc import Mapping
from typing import Any, Literal, get_args

from msgspec.structs import replace

from torchkiln.core._tables import Table, convert, plain_keys
from torchkiln.errors import UsageError, unknown

Supplier = Literal["conda", "system"]
COMPONENTS = ("compiler", "cuda", "cudnn", "nccl", "blas", "mpi")
# With these the environment would set options, or redirect the build, behind the option check's back.
_RESERVED = re.compile(r"(USE|BUILD|SKBUILD|CCACHE|PYTORCH_BUILD)_\w+|CMAKE_(ARGS|GENERATOR)|TORCH_CUDA_ARCH_LIST|BLAS")


class SiteToolchain(Table, frozen=True, kw_only=True):
    """Each component is ``conda``, ``system`` or the folder that it is installed in, which may hold ``$NAME``."""

    default: Supplier = "conda"
    """For the components that are not named."""
    compiler: str | None = None
    """A folder with ``bin/g++``, or the C++ compiler itself."""
    cuda: str | None = None
    cudnn: str | None = None
    nccl: str | None = None
    blas: str | None = None
    mpi: str | None = None
    """No MPI is pinned, so ``USE_MPI`` always takes the site's."""
    variables: tuple[str, ...] = ()
    """The environment variables that reach the build, such as those that modules set."""
    roots: tuple[str, ...] = ()
    """More folders in which CMake may find libraries and headers."""
    bundle: bool = True
    """Whether the site's libraries are copied into the wheel. MPI never is."""

    def where(self, component: str) -> str:
        """``conda``, ``system`` or a folder."""
        return getattr(self, component) or self.default

    def chosen(self, supplier: str | None) -> "SiteToolchain":
        """As ``--toolchain`` changes it: ``system`` keeps the folders that are named, and ``conda`` only MPI's."""
        if supplier is None:
            return self
        if supplier not in get_args(Supplier):
            raise unknown("toolchain", supplier, get_args(Supplier))
        if supplier == "conda":
            return replace(self, default=supplier, **{name: None for name in COMPONENTS if name != "mpi"})
        return replace(self, default=supplier, **{name: None for name in COMPONENTS if self.where(name) == "conda"})


def normalise(value: object, where: str) -> dict[str, Any]:
    """A user's ``toolchain``, which is a word or a table, as a table in one spelling."""
    table = plain_keys({"default": value} if isinstance(value, str) else convert(value, dict[str, Any], where), where)
    for key in table.keys() - set(SiteToolchain.__struct_fields__):
        raise unknown(f"key in {where}:", key, SiteToolchain.__struct_fields__)
    table |= {key: [one] for key, one in table.items() if key in ("variables", "roots") and isinstance(one, str)}
    table |= _words(table)
    site = convert(table, SiteToolchain, where)
    for folder in (
        *(site.where(name) for name in COMPONENTS if site.where(name) not in get_args(Supplier)),
        *site.roots,
    ):
        if not re.match(r"[/~$]|[A-Za-z]:[/\\]", folder):
            raise UsageError(f"{where}: {folder!r} is not an absolute path", 'Write "system", "/opt/name" or "$NAME".')
    if site.mpi == "conda":
        raise UsageError(f"{where}: no MPI is pinned", 'Write mpi = "system", or the folder that holds bin/mpicxx.')
    for name in site.variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or _RESERVED.fullmatch(name):
            raise UsageError(f"{where}: {name!r} cannot be passed to a build", "Give options as the target's flags.")
    return table


def _words(table: Mapping[str, Any]) -> dict[str, str]:
    spelled = {key: str(table[key]).strip().lower() for key in ("default", *COMPONENTS) if key in table}
    return {key: word for key, word in spelled.items() if word in get_args(Supplier)}
