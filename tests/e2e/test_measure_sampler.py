"""quoll-measure sampler, against models whose prose breaks under a known setting."""

import pytest

from measuring import measure, result
from mock_chat import Answer, MockChat

SOUND = "This sentence has just seven short words. " * 10
RUN_ON = "It began well. " + "and on " * 236
YOURS = [
    "--repeat-penalty",
    1.15,
    "--repeat-last-n",
    128,
    "--presence-penalty",
    1.5,
    "--top-p",
    1,
    "--temperature",
    1,
]


@pytest.mark.parametrize(
    ("breaks", "at_fault", "words"),
    [
        (lambda r: False, [], "No setting is at fault"),
        (lambda r: r["repetition_penalty"] > 1, ["repeat_penalty"], "repeat_penalty 1.15 over 128 tokens"),
        (lambda r: r["presence_penalty"] > 0, ["presence_penalty"], "Set presence_penalty to 0"),
        (lambda r: r["top_p"] == 1 and r["temperature"] > 0, ["top_p"], "top_p 1,"),
        (lambda r: r["temperature"] > 0, ["temperature"], "temperature 1."),
        (
            lambda r: r["repeat_penalty"] > 1 or r["temperature"] > 0,
            ["repeat_penalty", "presence_penalty", "temperature"],
            "each enough alone",
        ),
        (lambda r: True, [], "No control cures it"),
    ],
)
def test_the_setting_at_fault_is_named(tmp_path, breaks, at_fault, words):
    with MockChat(lambda request: RUN_ON if breaks(request) else SOUND) as server:
        output = measure(tmp_path, "sampler", "--url", server.url, "--samples", 1, *YOURS)
    run = result(tmp_path, "sampler")
    assert run["summary"]["at_fault"] == at_fault and words in output
    assert {(r["words"], r["longest_run"]) for r in run["records"]} <= {(70, 7), (475, 472)}


def test_an_empty_reply_is_no_cure(tmp_path):
    with MockChat(lambda request: RUN_ON if request["repeat_penalty"] > 1 else "") as server:
        assert "No control cures it" in measure(tmp_path, "sampler", "--url", server.url, *YOURS)


def test_a_run_resumes_with_the_replies_that_it_lacks(tmp_path):
    with MockChat(lambda _: SOUND if len(server.requests) < 5 else Answer("Oops", status=500)) as server:
        assert "Oops" in measure(tmp_path, "sampler", "--url", server.url, status=1)
    with MockChat(lambda _: SOUND) as server:
        measure(tmp_path, "sampler", "--url", server.url, "--resume")
    assert len(server.requests) == 6
    conditions = [record["condition"] for record in result(tmp_path, "sampler")["records"]]
    assert conditions == ["yours"] * 3 + ["no penalty"] * 3 + ["top-p 0.9"] * 3 + ["greedy"]


def test_quolls_own_defaults_are_the_users_settings(tmp_path, serve, puppet_file):
    server = serve("-m", puppet_file, "-c", 1024, "--repeat-penalty", 1.15, "--repeat-last-n", 128)
    output = measure(
        tmp_path, "sampler", "--url", server.url, "--thinking", "off", "--samples", 1, "--budget", 32
    )
    assert "repeat_penalty 1.15 over 128 tokens" in output and "too short to judge" in output
    assert [record["text"] for record in result(tmp_path, "sampler")["records"]] == [
        "Hello there, friend."
    ] * 4
