import pytest


@pytest.fixture
def tree(tmp_path):
    """Write ./tree with a version and some files, as upstream spells them."""

    def write(version, files=None):
        for name, text in {"version.txt": f"{version}\n", **(files or {})}.items():
            (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "tree" / name).write_text(text)

    return write
