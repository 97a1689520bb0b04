"""A session's requests as elicitations, and the client's responses as answers. No I/O."""

from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.record import Json
from trunkline.sessions import forms
from trunkline.sessions.requests import Request
from trunkline_mcp.front import questions


def elicitation(request: Request) -> Json:
    if isinstance(request, ev.Question):
        return questions.elicitation(request.text, request.answer_schema or forms.one_field(request))
    lines = [request.title, request.repeats.explain_repeat() if request.repeats else None, request.detail]
    return questions.permission("\n".join(filter(None, lines)), request.options)


def answer(request: Request, response: Json) -> Answer:
    if isinstance(request, ev.PermissionRequest):
        choice = questions.choice_in(response, request.options)
        return Answer(request_id=request.request_id, option_id=choice.option_id if choice else None)
    return Answer(request_id=request.request_id, value=forms.value_in(request, response.get("result")))
