"""quoll-measure compare, and the files of items that people give it."""

import csv
import json

import pytest

from measuring import Page, measure, result
from mock_chat import Answer, MockChat
from quoll_measure.errors import UsageError
from quoll_measure.items import read_items

CSV = 'id,essay text\n1,"Café, at last"\n2,"Two ""short""\nlines"\n'
OBJECTS = [{"id": 1, "essay_text": "Café, at last"}, {"id": 2, "essay_text": 'Two "short"\nlines'}]


def read(tmp_path, content, prompt="{essay text}", name="items.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_items(tmp_path / name, prompt, **options)[0]


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        'sep=;\nid;essay text\n1;Café, at last\n2;"Two ""short""\nlines"',
        'id\tessay text\n1\tCafé, at last\n2\t"Two ""short""\nlines"\n',
        'Week 3,\n\n ID , Essay  Text,,\n1, "Café, at last",,\n,,,\n2,"Two ""short""\nlines"\nTotal: 2,\n',
        'id,essay text\n1,"Café, at last"\nid,essay text\n2,"Two ""short""\nlines"\n',
        "\n\n".join(map(json.dumps, OBJECTS)),
        json.dumps(OBJECTS, indent=2),
    ],
    ids=["plain", "excel", "semicolons", "tabs", "untidy", "joined", "json lines", "json array"],
)
def test_the_same_items_are_read_however_they_were_saved(tmp_path, content):
    items = [(item.name, item.prompt) for item in read(tmp_path, content)]
    assert items == [("1", "Café, at last"), ("2", 'Two "short"\nlines')]


def test_a_single_column_keeps_its_commas(tmp_path):
    assert [item.prompt for item in read(tmp_path, "essay text\nYes, well; no\n")] == ["Yes, well; no"]


def test_only_the_prompts_own_placeholders_are_filled(tmp_path):
    [item] = read(tmp_path, '{"a": "{b.c}", "b": {"c": 5}}', '{a} {b.c}. Say {"score": 1}')
    assert item.prompt == '{b.c} 5. Say {"score": 1}'


def test_blank_cells_are_pointed_out(tmp_path):
    (tmp_path / "items.csv").write_text("a,b,c\n1,,x\n,,x\n")
    [item], blank_lines = read_items(tmp_path / "items.csv", "{a} {b}")
    assert (item.blank, blank_lines) == (["b"], [3])


def test_another_encoding_is_read_when_named(tmp_path):
    assert read(tmp_path, CSV.encode("cp1252"), encoding="cp1252")[0].prompt == "Café, at last"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("id,essay text\n", "has no items"),
        ("id,essay\n1,Fine\n", "no column named essay text. It has: id, essay"),
        ("essay text,Essay Text\na,b\n", "two columns"),
        ("id,essay text\n1,Fine\n2,Yes, well\n", "line 3: 3 cells"),
        ('id,essay text\n1,"Fine\n2,Good\n', "line 2: a quote is not closed"),
        ('id,essay text\n1,"Fine" he said\n', "line 2: a quote is not closed"),
        (CSV.encode("utf-16"), "--encoding"),
        ('{"essay text": "a"}\n{"essay text": oops}', "line 2, column 16"),
        ('{"essay text": "a"}\n"b"', "line 2: not an object"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, content, words):
    with pytest.raises(UsageError, match=words):
        read(tmp_path, content)


def judge(*answers):
    """Gives the answer whose number ends the prompt."""

    def answer(request):
        last_word = request["messages"][0]["content"].split()[-1]
        return answers[int(last_word)] if last_word.isdigit() else "Hello."

    return MockChat(answer)


def compare(folder, texts, a, b, *flags, **options):
    rows = [json.dumps({"text": f"{text} {i}"}) for i, text in enumerate(texts)]
    (folder / "items.jsonl").write_text("\n".join(rows))
    servers = ["--url-a", a.url, "--url-b", b.url]
    return measure(
        folder,
        "compare",
        "items.jsonl",
        "--prompt",
        "Rate {text}",
        "--threshold",
        3,
        *servers,
        *flags,
        **options,
    )


def test_two_models_are_compared_on_the_items_that_both_scored(tmp_path):
    cut, too_long = Answer("4", finish_reason="length"), Answer("Over the context length", status=400)
    with (
        judge("1", "2", "3", "4", "5", "5", "5", "5", "5") as a,
        judge("2", "Score: 4", "1", "3", "5/5", "Good", cut, too_long, "99") as b,
    ):
        output = compare(tmp_path, ["Essay"] * 9, a, b, "--scale", 1, 5)
    summary = result(tmp_path, "compare")["summary"]
    assert (summary["items"], summary["r"], summary["agreed"]) == (5, pytest.approx(0.5), 0.6)
    assert "0.500 (-0.684 to 0.959)" in output
    assert "line 2 2 4 Essay 1 line 3 3 1 Essay 2" in output
    assert "Too few items to decide" in output and "4 answers of B have no clear score" in output


def test_a_dead_server_stops_the_run_and_its_items_are_asked_on_resuming(tmp_path):
    with judge("1", "5") as a, MockChat(lambda _: Answer("Oops", status=500)) as b:
        assert "Oops" in compare(tmp_path, "xy", a, b, status=1)
        b.answer = a.answer
        compare(tmp_path, "xy", a, b, "--resume")
    assert len(a.requests) == 2 and result(tmp_path, "compare")["summary"]["agreed"] == 1


def test_enough_items_that_agree_raise_no_warning(tmp_path):
    answers = [str(1 + i % 5) for i in range(40)]
    with judge(*answers) as a, judge(*answers) as b:
        assert "Warning" not in compare(tmp_path, ["Essay"] * 40, a, b)


def test_models_can_take_turns_at_one_address_and_answers_be_read_again(tmp_path):
    with judge("<1> of 5", "<4> of 5") as server:
        assert "one after the other" in compare(tmp_path, "xy", server, server, status=2)
        assert "B has yet to answer" in compare(tmp_path, "xy", server, server, "--only", "a")
        server.models = ["smaller"]
        compare(tmp_path, "xy", server, server, "--resume")
        assert "Repeat the first command" in compare(tmp_path, "xz", server, server, "--resume", status=2)
    assert [request["model"] for request in server.requests] == ["mock", "mock", "smaller", "smaller"]
    assert result(tmp_path, "compare")["summary"]["items"] == 0
    compare(tmp_path, "xy", server, server, "--resume", "--score-pattern", r"<(\d)>")
    assert result(tmp_path, "compare")["summary"]["items"] == 2


def test_text_stays_text_in_the_terminal_the_report_and_the_spreadsheet(tmp_path):
    text, answer = "=SUM(A1) <img src=x> \x1b[31m \u202e \ud83d", "@here </pre><script>x</script> Score: 5"
    with judge("1") as a, judge(answer) as b:
        output = compare(tmp_path, [text], a, b)
    assert r"\x1b[31m \u202e" in output and not {"\x1b", "\u202e"} & set(output)
    page = Page(tmp_path / "compare.html")
    assert answer in page.text and not {"img", "script"} & set(page.tags)
    with (tmp_path / "compare.scores.csv").open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert row["text"].startswith("'=SUM(A1)") and row["answer_b"] == f"'{answer}"
    assert (row["score_a"], row["score_b"], row["disagree"]) == ("1", "5", "yes")


def test_two_quolls_are_compared_with_their_speed_and_memory(tmp_path, serve, make_puppet):
    def scorer(good, bad):
        script = {"": "What?", "Good": f"My score is {good}.", "Bad": f"My score is {bad}."}
        return serve("-m", make_puppet(script), "-c", 1024, "--reasoning", "off")

    compare(tmp_path, ["Good", "Bad", "Good", "Bad"], scorer(5, 1), scorer(4, 3))
    run = result(tmp_path, "compare")
    assert [record["score"] for record in run["records"]] == [5, 1, 5, 1, 4, 3, 4, 3]
    assert all(record["resident"] > 2**20 and record["seconds"] > 0 for record in run["records"])
    assert (run["summary"]["r"], run["summary"]["only_b_passes"]) == (pytest.approx(1), 2)
