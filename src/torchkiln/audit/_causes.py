"""One finding for each cause. Checks report file by file, so that a waiver can name one, and are merged afterwards."""

from collections.abc import Iterable, Sequence

from torchkiln.audit.model import Finding, Severity

_SHOWN = 4
_SLOT = "\0"


class _Listing(Finding, frozen=True):
    template: str = ""
    items: tuple[str, ...] = ()


def some(items: Sequence[str], shown: int = _SHOWN) -> str:
    return ", ".join(items[:shown]) + (f" and {len(items) - shown} more" if items[shown:] else "")


def listing(
    check: str, severity: Severity, file: str | None, before: str, items: Iterable[str], after: str, remedy: str
) -> Finding:
    """A finding that is one with all that differ from it only in their `items`."""
    listed, template = tuple(items), f"{before}{_SLOT}{after}"
    return _Listing(
        check, severity, file, template.replace(_SLOT, some(listed)), remedy, template=template, items=listed
    )


def merged(findings: Iterable[Finding]) -> list[Finding]:
    groups: dict[tuple[str, Severity, str, str, str | None], list[Finding]] = {}
    for one in findings:
        text = one.template if isinstance(one, _Listing) else one.message
        groups.setdefault((one.check, one.severity, text, one.remedy, one.extension), []).append(one)
    found = []
    for (check, severity, text, remedy, extension), group in groups.items():
        items = dict.fromkeys(item for one in group if isinstance(one, _Listing) for item in one.items)
        files = tuple(dict.fromkeys(file for one in group for file in (one.file, *one.files) if file))
        message = text.replace(_SLOT, some(list(items))) if items else text
        found.append(Finding(check, severity, next(iter(files), None), message, remedy, files, extension))
    return found
