"""Which of a server's questions a client has declared that it can answer. No I/O."""

from trunkline.events.record import Json

_NEEDS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}


def can_answer(capabilities: Json, question: Json) -> bool:
    need = _NEEDS.get(str(question.get("method")))
    if need is None:
        return True  # The client knows best what to make of an extension.
    offered, params = capabilities.get(need), question.get("params")
    if need == "elicitation" and isinstance(offered, dict):
        mode = params.get("mode", "form") if isinstance(params, dict) else "form"
        return str(mode) in offered or (mode == "form" and "url" not in offered)
    if need == "sampling" and isinstance(params, dict) and params.keys() & {"tools", "toolChoice"}:
        return isinstance(offered, dict) and "tools" in offered
    return isinstance(offered, dict)
