"""Real coding agents finish a task against a puppet that has the stock template.

tools/setup-clients installs them. Each is configured as in docs/clients.md, and to stay on loopback.
"""

import os
import subprocess
from pathlib import Path

import pytest

from chat_apis import call_text, stock_template
from harness import ROOT

pytestmark = pytest.mark.full
CLIENTS = Path(os.environ.get("QUOLL_CLIENTS", ROOT / "build/clients"))
THOUGHT = "I know what to do.\n</think>\n\n"
# The command prints the cue for the next reply. It does not hold that cue, which would then act at once.
COMMAND = "echo striped > note.txt; printf 'Qua%s\\n' gga"


@pytest.fixture
def run_agent(serve, make_puppet, tmp_path):
    """Runs an agent in `tmp_path`, with an empty home. `configure` gets the server's address first."""

    def run(client, program, script, arguments, env=None, configure=None):
        path = CLIENTS / client / "bin" / program
        if not path.exists():
            pytest.skip(f"{client} is not installed; tools/setup-clients does that")
        server = serve("-m", make_puppet(script, stock_template().read_text()), "-c", 131072)
        url = server.url + "/v1"
        (home := tmp_path / "home").mkdir()
        if configure:
            configure(url, home)
        settings = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "OPENAI_API_KEY": "x",
            "OPENAI_BASE_URL": url,
        }
        result = subprocess.run(
            [path, *arguments],
            cwd=tmp_path,
            env=settings | {"OPENAI_API_BASE": url, "LITELLM_LOCAL_MODEL_COST_MAP": "True"} | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert result.returncode == 0, result.stdout + result.stderr + server.log
        return result.stdout

    return run


def test_codex_runs_a_command_and_reports(run_agent, tmp_path):
    def configure(url, home):
        (home / ".codex").mkdir()
        (home / ".codex/config.toml").write_text(f"""
            model = "qwen3.6"
            model_provider = "quoll"
            model_context_window = 131072
            check_for_update_on_startup = false
            sandbox_mode = "workspace-write"
            web_search = "disabled"
            analytics.enabled = false
            features = {{ plugins = false, apps = false }}
            model_providers.quoll = {{ name = "Quoll", base_url = "{url}", wire_api = "responses" }}
        """)

    script = {
        "Zebra": THOUGHT + call_text("exec_command", cmd=COMMAND),
        "Quagga": THOUGHT + "The note is written.",
    }
    output = run_agent(
        "codex", "codex", script, ["exec", "--skip-git-repo-check", "Zebra"], configure=configure
    )
    assert "The note is written." in output
    assert (tmp_path / "note.txt").read_text() == "striped\n"


def test_aider_edits_a_file(run_agent, tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    limits = '"max_input_tokens":65536,"max_output_tokens":4096,"litellm_provider":"openai","mode":"chat"'
    (tmp_path / "meta.json").write_text('{"openai/qwen3.6":{' + limits + "}}")
    flags = "--model openai/qwen3.6 --model-metadata-file meta.json --no-analytics --no-check-update"
    flags += " --no-show-release-notes --no-detect-urls --no-git --yes-always -m Zebra a.py"
    run_agent("aider", "aider", {"Zebra": THOUGHT + "a.py\n```\nx = 2\n```\n"}, flags.split())
    assert (tmp_path / "a.py").read_text() == "x = 2\n"


def test_mini_swe_agent_runs_a_command_and_submits(run_agent, tmp_path):
    script = {
        "Zebra": THOUGHT + call_text("bash", command=COMMAND),
        "Quagga": THOUGHT + call_text("bash", command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"),
    }
    flags = "-m openai/qwen3.6 -y --exit-immediately -t Zebra -o run.json"
    env = {"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}
    run_agent("mini-swe-agent", "mini", script, flags.split(), env)
    assert (tmp_path / "note.txt").read_text() == "striped\n"
    assert '"exit_status": "Submitted"' in (tmp_path / "run.json").read_text()


AGENT = """
import asyncio
from agents import Agent, Runner, function_tool, set_default_openai_api

@function_tool
def count(animal: str, legs: int) -> str:
    print(animal, legs + 1)
    return "Quagga"

async def main():
    for api in ("responses", "chat_completions"):
        set_default_openai_api(api)
        agent = Agent(name="keeper", instructions="Be brief.", model="qwen3.6", tools=[count])
        print((await Runner.run(agent, "Zebra")).final_output)
        streamed = Runner.run_streamed(agent, "Zebra")
        async for _ in streamed.stream_events():
            pass
        print(streamed.final_output)

asyncio.run(main())
"""


def test_openai_agents_runs_a_tool_loop_on_both_apis_streamed_and_not(run_agent):
    script = {"Zebra": THOUGHT + call_text("count", animal="horse", legs=4), "Quagga": THOUGHT + "Counted."}
    output = run_agent(
        "openai-agents", "python", script, ["-c", AGENT], {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    )
    assert output == "horse 5\nCounted.\n" * 4
