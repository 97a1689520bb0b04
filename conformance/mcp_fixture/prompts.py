"""The prompts, under the names that the suite asks for."""

from conformance.mcp_fixture.content import IMAGE, STRING, embedded, form, text

PROMPTS = {}


def add_prompt(name, handler, *arguments):
    listed = [{"name": argument, "required": True} for argument in arguments]
    PROMPTS[name] = {"name": name, "description": f"The prompt {name}", "arguments": listed}, handler


def said(*blocks):
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


def ask_for_context(call):
    answers = yield {"user_context": form("About what?", context=STRING)}
    return said(text(f"Write about {answers['user_context'].get('content')}"))


add_prompt("test_simple_prompt", lambda call: said(text("Say hello")))
add_prompt("test_prompt_with_image", lambda call: said(IMAGE, text("Name this colour")))
add_prompt("test_input_required_result_prompt", ask_for_context)
add_prompt(
    "test_prompt_with_arguments",
    lambda call: said(text("Compare {arg1} with {arg2}".format(**call.arguments))),
    "arg1",
    "arg2",
)
add_prompt(
    "test_prompt_with_embedded_resource",
    lambda call: said(embedded(call.arguments["resourceUri"])),
    "resourceUri",
)
