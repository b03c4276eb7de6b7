import pytest

from torchkiln import cli

FRONT = "MadeUpFront"
pytestmark = pytest.mark.usefixtures("no_secrets_learnt")


def test_a_refused_command_line_is_scrubbed(kiln, capsys):
    with pytest.raises(SystemExit):
        kiln("targets", f"https://me:{FRONT}@host")
    assert "https://***@host" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["text", "json"])
@pytest.mark.parametrize(
    ("words", "flags"),
    [
        (["--set", "SITE_TOKEN={}"], ""),
        (["--set=-Dsite_password:STRING={}"], ""),
        (["--set", 'CMAKE_CXX_FLAGS=-O2 -DSITE_API_KEY=\\"{}\\"'], ""),
        (["--set", "SITE_TOKEN=it's{}", "--cuda", "11.0"], ""),
        ([], 'SITE_TOKEN = "{}"'),
        ([], 'USE_TOKEN = "{}"'),
    ],
)
def test_a_secret_in_an_option_or_the_configuration_is_in_no_plan_or_error(
    tmp_path, monkeypatch, capsys, form, words, flags
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "torchkiln.toml").write_text(f"[targets.linux-cuda.flags]\n{flags.format(FRONT)}")
    cli.main(
        ["build", "linux-cuda", "--dry-run", "--verbose", "--format", form, *(word.format(FRONT) for word in words)]
    )
    shown = "".join(capsys.readouterr())
    assert FRONT not in shown and "***" in shown
