"""The manual's links lead somewhere, and its commands are ones that torchkiln takes."""

import re
import shlex

import pytest
from support.files import write
from support.miniature import REPOSITORY

from torchkiln import cli

PAGES = [*REPOSITORY.glob("*.md"), REPOSITORY / "benchmarks/README.md", *REPOSITORY.glob("docs/**/*.md")]
GUIDES = [REPOSITORY / name for name in ("README.md", "docs/guides/gpu.md", "docs/guides/packager.md")]


def named(page):
    return page.relative_to(REPOSITORY).as_posix()


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line.partition(" > ")[0], comments=True)[1:] for line in lines if line.startswith("torchkiln ")]


@pytest.mark.parametrize("page", sorted(PAGES), ids=named)
def test_links_lead_somewhere_and_commands_parse(page):
    assert len(set(anchors(page))) == len(anchors(page))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), link
        assert not anchor or anchor in anchors(linked), link
    for words in commands(page):
        assert cli.parser_for(words[0]).parse_args(words).command == words[0]


@pytest.mark.parametrize("page", GUIDES, ids=named)
def test_the_builds_of_a_guide_can_be_planned_with_its_configuration(kiln, tmp_path, page):
    write(tmp_path, {"torchkiln.toml": "".join(blocks(page, "toml"))})
    builds = [words for words in commands(page) if words[0] == "build"]
    assert builds
    for words in builds:
        on_any_machine = ["6.1" if word == "native" else word for word in words if word != "--locked"]
        assert f" for {words[1]}\n" in kiln(*on_any_machine, "--dry-run").out
