from torchkiln.unity import refusals


def test_many_sources_that_leave_their_groups_take_a_few_lines_and_a_log(tmp_path, capsys):
    log = tmp_path / "logs/alone.log"
    refusals.announce({f"{number}.cpp": "it clashes" for number in range(200)}, log)
    *first, last = capsys.readouterr().err.splitlines()
    assert last == f"So are 195 more sources; the list is in {log}"
    assert log.read_text().splitlines()[:5] == first
    assert log.read_text().count("on its own: it clashes") == 200


def test_an_error_that_names_no_member_makes_all_of_them_suspects():
    members = ["a.cu", "b.cu"]
    assert list(refusals.suspects('../src/b.cu(3): error: "x" is ambiguous\n', members)) == ["b.cu"]
    assert list(refusals.suspects('../src/x.h(3): error: "x" is ambiguous\n', members)) == members
    assert not refusals.suspects("Segmentation fault\n", members)
