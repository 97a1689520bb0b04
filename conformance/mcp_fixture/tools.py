"""The tools, under the names that the suite calls. It also fixes some field names and defaults."""

import json

from conformance.mcp_fixture.content import IMAGE, ROOTS, STRING, embedded, form, sample, silence, text
from conformance.mcp_fixture.prompts import PROMPTS, add_prompt, said
from conformance.mcp_fixture.steps import Notice

TOOLS = {}
NAME, CONFIRM = form("Who are you?", name=STRING), form("Go on?", ok={"type": "boolean"})
ONE_OF_EACH = {"user_name": NAME, "greeting": sample("Greet me"), "client_roots": ROOTS}
DEFAULTS = form(
    "Change what is wrong",
    name={**STRING, "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={**STRING, "enum": ["active", "inactive"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
UNTITLED = {**STRING, "enum": ["option1", "option2"]}
TITLED = [{"const": "value1", "title": "Tea"}, {"const": "value2", "title": "Coffee"}]
CHOICES = form(
    "Choose",
    untitledSingle=UNTITLED,
    titledSingle={**STRING, "oneOf": TITLED},
    legacyEnum={**STRING, "enum": ["opt1", "opt2"], "enumNames": ["Milk", "Lemon"]},
    untitledMulti={"type": "array", "items": UNTITLED},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": {"$anchor": "place", **STRING}},
    "properties": {"to": {"$ref": "#/$defs/address"}, "desk": STRING, "stamp": STRING},
    "allOf": [{"anyOf": [{"required": ["to"]}, {"required": ["desk"]}]}],
    "if": {"required": ["to"]},
    "then": {"required": ["stamp"]},
    "else": {"maxProperties": 1},
    "additionalProperties": False,
}


def add_tool(name, handler, schema=None):
    schema = {"type": "object", **(schema or {})}
    TOOLS[name] = {"name": name, "description": f"The tool {name}", "inputSchema": schema}, handler


def takes(argument, schema=STRING):
    return {"properties": {argument: schema}, "required": [argument]}


def shown(value):
    return {"content": [text(json.dumps(value))]}


def echo(call):
    return shown(call.arguments)


def returns(*blocks, **more):
    return lambda call: {"content": blocks, **more}


def ask(*rounds):
    answers = {}
    for questions in rounds:
        answers |= yield questions
    return shown(answers)


def asks(*rounds):
    return lambda call: ask(*rounds)


def ask_what_the_client_can_answer(call):
    questions = {"elicitation": NAME, "sampling": sample("Greet me")}
    return ask({kind: question for kind, question in questions.items() if kind in call.capabilities})


def log(call):
    for line in ("one", "two", "three"):
        yield Notice("notifications/message", {"level": "info", "data": line})
    return shown("logged")


def make_progress(call):
    for progress in (0, 50, 100):
        yield Notice("notifications/progress", {"progress": progress, "total": 100})
    return shown("finished")


def grow_tools(call):
    add_tool(f"extra_{len(TOOLS)}", echo)
    yield Notice("notifications/tools/list_changed", {})
    return shown(len(TOOLS))


def grow_prompts(call):
    add_prompt(f"extra_{len(PROMPTS)}", lambda call: said(text("Say more")))
    yield Notice("notifications/prompts/list_changed", {})
    return shown(len(PROMPTS))


for suffix, handler in {
    "simple_text": returns(text("Plain words")),
    "image_content": returns(IMAGE),
    "audio_content": returns(silence()),
    "embedded_resource": returns(embedded("test://embedded")),
    "multiple_content_types": returns(text("Three kinds"), IMAGE, embedded("test://mixed")),
    "error_handling": returns(text("This one always fails"), isError=True),
    "reconnection": echo,
    "tool_with_logging": log,
    "logging_tool": log,
    "tool_with_progress": make_progress,
    "trigger_tool_change": grow_tools,
    "trigger_prompt_change": grow_prompts,
    "elicitation_sep1034_defaults": asks({"form": DEFAULTS}),
    "elicitation_sep1330_enums": asks({"form": CHOICES}),
    "missing_capability": asks({"greeting": sample("Greet me")}),
    "streaming_elicitation": asks({"confirm": CONFIRM}),
    "input_required_result_elicitation": asks({"user_name": NAME}),
    "input_required_result_sampling": asks({"capital_question": sample("Name a capital")}),
    "input_required_result_list_roots": asks({"client_roots": ROOTS}),
    "input_required_result_request_state": asks({"confirm": CONFIRM}),
    "input_required_result_tampered_state": asks({"confirm": CONFIRM}),
    "input_required_result_multiple_inputs": asks(ONE_OF_EACH),
    "input_required_result_multi_round": asks({"step1": NAME}, {"step2": form("Colour?", color=STRING)}),
    "input_required_result_capabilities": ask_what_the_client_can_answer,
}.items():
    add_tool(f"test_{suffix}", handler)
add_tool("test_sampling", lambda call: ask({"reply": sample(call.arguments["prompt"])}), takes("prompt"))
add_tool(
    "test_elicitation",
    lambda call: ask({"form": form(call.arguments["message"], username=STRING, email=STRING)}),
    takes("message"),
)
add_tool("test_header_argument", echo, takes("region", {**STRING, "x-mcp-header": "Region"}))
add_tool("json_schema_2020_12_tool", echo, RICH_SCHEMA)
