"""Release 0.8.1, against a stand-in, and what follows a refused key."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.editor import NOTICES, Failed, values
from tests.support.world import SERVER, catalogue, server, tool, until
from trunkline.config.api_keys import save_key, saved_keys
from trunkline_openseek import wire
from trunkline_openseek.engine import archive, reports
from trunkline_openseek.engine.background import Jobs
from trunkline_openseek.engine.launch import rejected_flag, with_serve
from trunkline_openseek.engine.options import (
    KEY_VARIABLES,
    Settings,
    remembered_options,
)

RELEASE = str(Path(SERVER).with_name("openseek_release.py"))
WHERE = "Failure(client.mbt:276:5-276:18@bobzhang/openseek/deepseek/client FAILED: "
ANY = "OPENSEEK_API_KEY"


def release(*flags):
    return ["--engine", "openseek", "--engine-command", shlex.join([sys.executable, "-IS", RELEASE, *flags])]


def choices(options):
    return {it["id"]: [choice["value"] for choice in it["options"]] for it in options}


@pytest.fixture(autouse=True)
def own_keys(world, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.state))


@pytest.mark.parametrize(
    ("given", "rejected", "started"),
    [
        ("/bin/openseek --new x --model m", [], "/bin/openseek serve --new x --model m"),
        ("openseek --model m serve --new", [], "openseek --model m serve --new"),
        ("python -m x --generation A --skills-dir s", [], "python -m x --generation A serve --skills-dir s"),
        ("docker run --rm -i image --new=x", [], "docker run --rm -i image --new=x serve"),
        ("docker run --rm -i image --new=x", ["--new"], "docker run --rm -i image serve --new=x"),
    ],
)
def test_serve_goes_between_a_launchers_flags_and_the_engines(given, rejected, started):
    assert with_serve(given.split(), rejected) == started.split()


def test_only_the_error_line_names_a_rejected_flag():
    assert rejected_flag("exited with status 1: error: unexpected argument '--new=x' found") == "--new"
    assert rejected_flag("error: no such model\n  --approval <approval>  What happens") is None


@pytest.mark.parametrize(
    ("flags", "env", "model", "keys"),
    [
        ("", {ANY: "a"}, None, {ANY: "a", "DEEPSEEK": "a"}),
        ("", {ANY: "a", "DEEPSEEK": "d"}, None, {ANY: "a", "DEEPSEEK": "d"}),
        ("", {ANY: "a"}, "kimi-k2.7-code", {}),
        ("--model glm-5.3", {ANY: "a"}, None, {ANY: "a", "GLM": "a"}),
        ("--model custom", {ANY: "a"}, "deepseek-v4-pro", {}),
        ("--model custom --api-url u", {"DEEPSEEK": "d"}, None, {}),
        ("--model custom --api-url u", {ANY: "a", "DEEPSEEK": "d"}, None, {ANY: "a", "DEEPSEEK": "a"}),
        ("--model custom --api-url u", {ANY: "saved"}, None, {ANY: "saved", "DEEPSEEK": "saved"}),
        ("", {ANY: "saved"}, None, {}),
    ],
)
def test_a_key_reaches_only_the_provider_that_it_was_given_for(flags, env, model, keys):
    save_key(ANY, "saved")
    settings = Settings(flags.split(), env)
    settings.choose({"model": model} if model else {}, saved_keys)
    assert {name: key for name, key in settings.env.items() if name in KEY_VARIABLES} == keys


def test_a_remembered_model_has_its_own_key_and_window():
    settings = Settings(["--api-key", "deepseeks"], {}, {"model": "kimi-k2.7-code"})
    settings.choose({})
    assert settings.argv == ["--model", "kimi-k2.7-code"]
    assert (settings.key_variable, settings.window) == ("KIMI", 262_144)


@pytest.mark.parametrize(
    ("given", "window"), [(" 8192 ", 8192), *((it, 1_000_000) for it in ("0", "-5", "1e6", "²", "9" * 10))]
)
def test_the_window_variable_counts_if_it_is_a_positive_int(given, window):
    assert Settings(["--model=deepseek-flash"], {"OPENSEEK_CONTEXT_WINDOW": given}).window == window


@pytest.mark.parametrize("text", ["", "[]", '{"model": 1}', '{"model": "--api-url=x"}', "[" * 5000])
def test_a_damaged_model_file_is_not_believed(tmp_path, text):
    (folder := tmp_path / "sessions" / "s").mkdir(parents=True)
    (folder / "model.json").write_text(text)
    assert remembered_options(tmp_path, "s") == {}


@pytest.mark.parametrize(
    ("state", "status"),
    [
        ({"kind": "exited", "code": 0}, "completed"),
        ({"kind": "exited", "code": 2}, "failed"),
        ({"kind": "stopped", "reason": "user"}, "failed"),
        ({"kind": "interrupted"}, "failed"),
    ],
)
def test_a_job_starts_once_and_ends_once(state, status):
    jobs, job = (
        Jobs(),
        {"generation": "g", "id": "1", "command": "c", "started_at_ms": 5, "finished_at_ms": 7},
    )
    states = [{"kind": "running"}, {"kind": "stopping"}, state, state]
    start, end = (event for it in states for event in jobs.follow(job | {"state": it}))
    assert (start.status, start.name, end.status, end.usage.duration_ms) == ("running", "c", status, 2)
    assert jobs.engine_ended() == []


@pytest.mark.parametrize(
    ("error", "code", "ending"),
    [
        ('DeepSeek API error 401: {"error": {"message": "Wrong (key)"}}', "key_refused", "key: Wrong (key)"),
        ("Kimi API error 401: Unauthorized", "key_refused", "key: Unauthorized"),
        ("DeepSeek API error 400: API error 401", None, ": DeepSeek API error 400: API error 401"),
    ],
)
def test_failures_are_in_the_providers_words(error, code, ending):
    failed = wire.CompactionFailed(error=f"{WHERE}{error})")
    for done, usual in (
        (reports.ending(wire.TurnFailed(error=failed.error)), "turn_failed"),
        (reports.compaction_ending(failed), "compaction_failed"),
        (archived(f"agent failed: {failed.error}"), "turn_failed"),
    ):
        assert done.result.error.code == (code or usual)
        assert done.result.error.message.endswith(ending)
        assert "mbt" not in done.result.error.message
        assert "agent failed" not in done.result.error.message
    assert reports.compaction(failed).reason == error


def archived(message):
    items = [("user", {"content": "hi"}), ("terminal", {"kind": "failed", "message": message})]
    return archive.replay(({"item": {"kind": kind, "payload": it}} for kind, it in items), Path("/"), 64)[-1]


@pytest.mark.parametrize(("name", "from_scripts"), [("hub/echo", True), ("mcp__hub__echo", False)])
def test_registered_names_tell_whether_tools_go_to_scripts(name, from_scripts):
    line = wire.McpToolsRegistered(servers=1, tools=1, names=[name])
    assert reports.calls_from_scripts(line) is from_scripts


async def test_the_options_shown_are_those_that_the_session_remembers(world, launch):
    world.env |= {ANY: "yek"}
    editor = await launch(*release("--brand-new", "x"))
    thread = await editor.open()
    assert await thread.prompt("hi") == "deepseek-flash high key"
    shown = thread.updates("config_option_update")[-1]
    assert values(shown).items() >= {"model": "deepseek-flash", "thinking": "high"}.items()
    with pytest.raises(Failed, match="cannot be 'default'"):
        await thread.set("thinking", "default")

    file = world.project / ".openseek" / "sessions" / thread.id / "model.json"
    file.write_text('{"model": "deepseek-v4-pro", "thinking": "no"}')  # As openseek's own UI would.
    thread = await editor.load(thread.id)
    assert values(thread.opening).items() >= {"model": "deepseek-v4-pro", "thinking": "no"}.items()
    assert (await thread.set("model", "deepseek-flash"))["model"] == "deepseek-flash"
    assert await thread.prompt("hi") == "deepseek-flash no key"


async def test_a_job_has_a_card_until_it_or_its_engine_ends(world, launch):
    def statuses():
        cards = thread.cards(ever=True)
        return [it["status"] for it in cards if it["title"].endswith("Explore the parser")]

    world.env["DEEPSEEK"] = "yek"
    thread = await (await launch(*release())).open()
    await thread.prompt("job")
    assert statuses() == ["in_progress"]
    await thread.set("thinking", "max")
    await thread.prompt("job")
    assert statuses() == ["failed", "in_progress"]
    world.release()
    await until(lambda: statuses() == ["failed", "completed"])


@pytest.mark.parametrize(
    ("state", "engine", "is_capped", "is_prefixed"),
    [("idle", {}, False, False), ("connected", {}, True, True), ("idle", {"max_tools": 100}, True, False)],
)
async def test_the_cap_and_the_prefix_follow_the_build(world, launch, state, engine, is_capped, is_prefixed):
    world.env |= {"DEEPSEEK": "yek", "HUB_STATE": state}
    world.write_json("project/tools.json", [*catalogue(120), tool("n" * 55)])
    config = world.config(
        {"mcpServers": {"files": server("--tools", "tools.json")}, "engines": {"openseek": engine}}
    )
    thread = await (await launch(*release(), *config)).open()
    await thread.prompt("hi")
    events = await until(lambda: thread.events("done") and thread.events())
    deferred = [[], *(it["deferred"] for it in events if it["type"] == "tool_disclosure")]
    assert bool(deferred[-1]) == is_capped
    added = [name for it in events if it["type"] == "tool_roster_delta" for name in it["delta"]["added"]]
    assert added == ([] if is_prefixed else ["files__" + "n" * 55])


async def test_the_prompt_after_a_login_uses_the_new_key(world, launch):
    world.env["DEEPSEEK"] = "bad"
    thread = await (await launch(*release())).open()
    with pytest.raises(Failed, match=r"refused the API key: No\.") as failure:
        await thread.prompt("hi")
    assert failure.value.code == -32000
    save_key("DEEPSEEK", "wen")  # In a terminal that lacks the editor's environment.
    assert await thread.prompt("hi") == "deepseek-flash high new"


@pytest.mark.full
def test_run_leads_to_a_login_that_replaces_only_the_refused_value(world):
    world.env["DEEPSEEK"] = "bad"
    refused = world.cli("run", *release(), "hi")
    assert refused.returncode == 1
    assert "refused the API key: No.\n" in refused.stderr
    login = shlex.split(refused.stderr.rpartition("run: trunkline ")[2])
    assert world.cli(*login, input="1\nwen\n", start_new_session=True).returncode == 0
    assert world.cli("run", *release(), "hi").stdout == "deepseek-flash high new\n"
    world.env["DEEPSEEK"] = "rehto"
    assert world.cli("run", *release(), "hi").stdout == "deepseek-flash high other\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--api-key", "bad"], "Change --api-key"), (["--typo"], "unexpected argument '--typo'")],
)
def test_no_login_is_offered_where_it_would_not_help(world, flags, cause):
    stderr = world.cli("run", *release(*flags), "hi").stderr
    assert cause in stderr
    assert "--login" not in stderr


@pytest.mark.full
@pytest.mark.parametrize("variable", ["DEEPSEEK", ANY])
@pytest.mark.parametrize("generation", "ABC")
def test_a_key_is_all_that_any_generation_needs(world, generation, variable):
    world.env[variable] = "a-long-secret-key"
    done = world.cli("run", *world.simulator({}, "--require-key", generation=generation), "a-long-secret-key")
    assert (done.returncode, done.stdout) == (0, "You said: a-long-secret-key\n")
    assert b"a-long-secret-key" not in world.stored_bytes()


@pytest.mark.full
async def test_a_change_of_tools_waits_for_the_jobs(world, launch):
    def report(**state):
        job = {"generation": "g", "id": "1", "command": "serve", "state": state}
        return [{"raw": [json.dumps({"event": "job_changed", "kind": "updated", "job": job})], "text": "OK"}]

    flags = world.simulator({"begin": report(kind="running"), "finish": report(kind="exited", code=0)})
    thread = await (await launch(*flags, *world.config({}), capabilities=NOTICES)).open()
    await thread.prompt("begin")
    world.config({"mcpServers": {"files": server()}})
    await until(lambda: any("trunkline/roster" in it["_meta"] for it in thread.notices()))
    await thread.prompt("finish")
    assert [it["status"] for it in thread.cards(ever=True)] == ["completed"]
    await thread.prompt("again")
    assert len(thread.notices("tools_delayed")) == 1
    first, second, third = (step["pid"] for step in world.model_steps())
    assert first == second != third
