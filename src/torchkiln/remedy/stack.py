"""A torch with its extensions, and where each of them came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.version import InvalidVersion, Version

from torchkiln.audit.findings import Card
from torchkiln.audit.subject import Subject
from torchkiln.core.shell import Shell
from torchkiln.devices import vendors
from torchkiln.devices.vendor import Offer, release_of
from torchkiln.inspect.interpreter import Environment
from torchkiln.inspect.site_packages import Distribution
from torchkiln.remedy import installers

_UPSTREAM_LABELS = ("cpu", "cu1", "rocm", "xpu")


@dataclass(frozen=True)
class Stack:
    shell: Shell
    torch: Subject | None
    """None for an extension's wheel that is judged alone."""
    extensions: dict[str, Subject]
    asked: Sequence[Card]

    @cached_property
    def cards(self) -> list[Card]:
        return vendors.meant(self.asked, self.torch or next(iter(self.extensions.values())))

    @property
    def environment(self) -> Environment | None:
        return self.torch.disk.environment if self.torch and self.torch.disk else None

    @property
    def place(self) -> str:
        """What commands call it: the environment, or else torch's wheel."""
        if self.environment:
            return str(self.environment.prefix)
        return str(self.torch.artifact.path) if self.torch else "TORCH_WHEEL_OR_ENV"

    @cached_property
    def pip(self) -> installers.Pip:
        return installers.of_wheels(self.torch)

    @cached_property
    def conda(self) -> installers.Conda:
        return installers.of_conda(self.shell, self.environment)

    @property
    def distributions(self) -> dict[str, Distribution]:
        return self.torch.disk.distributions if self.torch and self.torch.disk else {}

    @property
    def is_condas(self) -> bool:
        return self.torch is not None and self.torch.facts.kind == "conda"

    def is_from_conda(self, name: str) -> bool:
        if name == "torch" or name not in self.distributions:
            return self.is_condas
        return self.distributions[name].installer == "conda"

    def source_of(self, name: str) -> str | None:
        """The wheel, folder or repository that a package was installed from, if that is still there."""
        origin = self.distributions[name].origin if name in self.distributions else None
        if origin is None or not origin.url:
            return None
        if origin.vcs_info is not None:
            return f"git+{origin.url}@{origin.vcs_info.get('commit_id', 'HEAD')}"
        if not origin.url.startswith("file:"):
            return origin.url
        path = Path(url2pathname(urlsplit(origin.url).path))
        return str(path) if path.exists() else None

    @cached_property
    def published(self) -> Offer | None:
        """The download that torch is, whose index has extensions that fit it. None for anyone's own build."""
        torch = self.torch
        if torch is None or f"{torch.artifact.dist_info}/sboms/torch.cdx.json" in torch.artifact.members:
            return None
        release = release_of(torch)
        if self.is_condas:
            return Offer(release=release, conda=(f"pytorch={release}",))
        try:
            version = Version(torch.facts.version or "")
        except InvalidVersion:
            return None
        label = version.local
        if version.is_prerelease or (label and not label.startswith(_UPSTREAM_LABELS)):
            return None
        return Offer(release=release, label=label)
