"""`quoll chat`, piped and on a terminal. A puppet answers the last cue anywhere in its prompt."""

import json
import signal

import pytest

HELLO = "Hello there, friend.\n"
STRIPES = "Stripes, black and white.\n"


@pytest.fixture
def chat(puppet_file):
    return ["chat", "-m", puppet_file, "--temp", 0, "--reasoning", "off"]


def test_each_piped_line_gets_an_answer_and_nothing_else_is_printed(cli, chat):
    assert cli.output(*chat, input="\ufeffHi\r\n\r\nZebra") == HELLO + STRIPES


def test_the_history_is_kept_until_it_is_cleared(cli, chat):
    assert cli.output(*chat, input="Zebra\nHi\n/clear\nHi\n") == STRIPES + STRIPES + HELLO


def test_the_system_prompt_outlives_clearing(cli, chat):
    assert cli.output(*chat, "-sys", "Zebra", input="/clear\nHi\n") == STRIPES


def test_a_backslash_joins_lines(cli, chat):
    assert cli.output(*chat, input="Hi\\\nZebra\n") == STRIPES


def test_input_that_is_not_utf8_is_answered(cli, chat):
    assert cli.output(*chat, input="caf\udce9\n") == HELLO


def test_thinking_stays_out_of_standard_output(cli, chat):
    result = cli.run(*chat, "--reasoning", "on", input="Zebra\n")
    assert result.stdout == STRIPES
    assert "It is a horse?\nNo." in result.stderr


def test_a_models_control_characters_are_shown_and_not_obeyed(cli, make_puppet):
    model = make_puppet({"": "x\x1b[2J\n</think>\n\na\x1b]0;b\x07c\rd\x9be\x08\tf"})
    result = cli.run("chat", "-m", model, "--temp", 0, "--reasoning", "on", input="Hi\n")
    assert result.stdout == "a␛]0;b␇cd�e␈\tf\n"
    assert "x␛[2J" in result.stderr


def test_a_piped_message_that_does_not_fit_is_an_error(cli, chat):
    assert "context" in cli.error(*chat, "-c", 128, input="word " * 200)


def test_on_a_terminal_the_chat_outlives_a_message_that_does_not_fit(cli, chat):
    terminal = cli.start_on_terminal(*chat, "-c", 128)
    terminal.expect("\n> ")
    terminal.type("Zebra " + "word " * 100 + "\n")
    terminal.expect("(?s)error: .*\n> ")
    terminal.type("Hi\n")
    terminal.expect(r"(?s)Hello there, friend.*tok/s.*\n> ")
    terminal.type("\x04")
    assert terminal.wait() == 0


def test_pasted_lines_make_one_message(cli, chat):
    terminal = cli.start_on_terminal(*chat)
    terminal.expect("\n> ")
    terminal.type("Hi\nZebra\n")
    terminal.expect("Stripes")
    assert "Hello" not in terminal.output


def expecting(message):
    """Flags with which the puppet speaks of stripes only if the first message is exactly this one."""
    test = f"messages[0].content == {json.dumps(message, ensure_ascii=False)}"
    cue = "{{ 'Zebra' if " + test + " else 'Hi' }}"
    return ["--chat-template", cue + "<|im_start|>assistant\n<think>\n\n</think>\n\n{{ '' }}"]


@pytest.mark.parametrize(
    ("bursts", "message"),
    [
        (["x" * 6000 + "!"], "x" * 6000 + "!"),
        (["one\\\ntwo\nthree"], "one\\\ntwo\nthree"),
        (["\x1b[200~one\\\r", "\n\ttwo\x7f\r", "é\\\x1b[2", "01~"], "one\\\n\ttwo\x7f\né\\"),
        (["\x1b[200~one\r\x1b[201~", "two"], "one\ntwo"),
        (["one\\\r", "two"], "one\ntwo"),
        (["all\x15one word\x17twé\x7fo\x1b[A\x1bOP"], "one two"),
    ],
    ids=["long line", "unmarked paste", "marked paste", "paste and typing", "backslash", "erasing"],
)
def test_a_message_arrives_whole_and_only_enter_sends_it(cli, chat, bursts, message):
    terminal = cli.start_on_terminal(*chat, "-c", 8192, *expecting(message))
    terminal.expect("(?s)\x1b\\[\\?2004h.*\n> ")
    for burst in bursts:
        terminal.type(burst)
        if burst != "01~":
            terminal.expect("(?s).")  # its echo
    terminal.type("\r")
    assert terminal.expect("Stripes|Hello")[0] == "Stripes"


@pytest.mark.parametrize("stop", [None, signal.SIGTERM])
def test_the_terminal_is_left_as_it_was_found(cli, chat, stop):
    terminal = cli.start_on_terminal(*chat)
    terminal.expect("\n> ")
    assert not terminal.edits_lines()
    terminal.process.send_signal(stop) if stop else terminal.type("\x04")
    terminal.expect("\x1b\\[\\?2004l")
    assert terminal.edits_lines()


def test_ctrl_c_stops_a_reply_or_drops_a_line_and_ctrl_d_leaves(cli, chat):
    terminal = cli.start_on_terminal(*chat, "--ignore-eos")
    for _ in range(2):
        terminal.expect("\n> ")
        terminal.type("Hi\n")
        terminal.expect("Hello there")  # which also shows that the reply streams: it has no end
        terminal.type("\x03")
        terminal.expect("stopped after")
    terminal.expect("\n> ")
    terminal.type("half a line\x03")
    terminal.expect("\n> ")
    terminal.type("\x04")
    assert terminal.wait() == 0
