"""Permission requests and questions as requests to the editor, and its replies as answers. No I/O."""

from msgspec import Struct

from trunkline import markdown
from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.failure import REPEATS_KEY
from trunkline.events.forms import labels, one_field, value_in
from trunkline.events.record import Json
from trunkline.text import clip
from trunkline.wire.rpc import Reply, Result
from trunkline_acp.front.v1 import cards
from trunkline_acp.front.v1.card_types import Card
from trunkline_acp.protocol import ELICITATION, PERMISSION

_SKIP = {"optionId": "skip", "name": "Do not answer", "kind": "reject_once"}
_MESSAGE_CHARS = 4000


class EditorRequest(Struct, frozen=True):
    request: ev.PermissionRequest | ev.Question
    call: ev.ToolStart | None
    takes_forms: bool
    agents_card: Card | None = None
    """The `toolCall` of an agent's own request."""

    @property
    def method(self) -> str | None:
        """None if this editor cannot be asked."""
        if isinstance(self.request, ev.PermissionRequest):
            return PERMISSION
        if self.takes_forms or self.request.url:  # A server asks for a visit only if the editor has offered.
            return ELICITATION
        return PERMISSION if self.request.choices else None

    @property
    def needs_own_card(self) -> bool:
        """ACP asks for permission only about a call."""
        return self.call is None and self.method == PERMISSION

    @property
    def card(self) -> ev.ToolStart:
        request = self.request
        label = request.text if isinstance(request, ev.Question) else request.title
        return self.call or ev.ToolStart(tool_call_id=f"trunkline_ask_{request.request_id}", tool_name=label)

    def as_notice(self) -> ev.Notice:
        assert isinstance(self.request, ev.Question)
        if self.request.answer_schema:
            text = f"{self.request.text}\nThis editor cannot show its form, so it was declined."
        else:
            text = f"The engine asked: {self.request.text}\nYou can answer in your next prompt."
        return ev.Notice(level="info", code="question", text=text)

    def params(self) -> Json:
        request = self.request
        if isinstance(request, ev.PermissionRequest):
            options = [
                {"optionId": it.option_id, "name": cards.title(it.name), "kind": it.kind}
                for it in request.options
            ]
            if request.acp and self.agents_card:
                fields = {key: it for key, it in self.agents_card.items() if key != "sessionUpdate"}
                return request.acp | {"toolCall": fields, "options": _as_sent(request, options)}
            card = cards.awaiting(self.card, request.detail)
            params: Json = {"toolCall": card, "options": options}
            if request.repeats:
                card["title"] = cards.title(request.title)
                reason = cards.text_content(markdown.escaped(request.repeats.explain_repeat()))
                card["content"] = [reason, *card.get("content", ())]
                params["_meta"] = {REPEATS_KEY: request.repeats.to_wire()}
            return params
        if self.method == ELICITATION:
            form: Json = {"message": clip(request.text, _MESSAGE_CHARS)}
            if request.url:
                form |= {"mode": "url", "url": request.url, "elicitationId": request.request_id}
            else:
                form |= {"mode": "form", "requestedSchema": _form(request)}
            return form | {"toolCallId": self.call.tool_call_id} if self.call else form
        choices = [
            {"optionId": str(number), "name": cards.title(choice), "kind": "allow_once"}
            for number, choice in enumerate(request.choices or ())
        ]
        card = cards.awaiting(self.card, request.text) | {"title": cards.title(request.text)}
        return {"toolCall": card, "options": [*choices, _SKIP]}

    def answer(self, reply: Reply) -> Answer:
        """An error, `cancelled` or an option that was not offered is no answer."""
        request, answer = self.request, Answer(request_id=self.request.request_id)
        match reply:
            case Result({"outcome": {"outcome": "selected", "optionId": str(picked)}}):
                if isinstance(request, ev.Question):
                    choices = {str(number): it for number, it in enumerate(request.choices or ())}
                    answer.value = choices.get(picked)
                else:
                    answer.option_id = picked
            case Result(filled) if isinstance(request, ev.Question):
                answer.value = value_in(request, filled)
        return answer


def _form(question: ev.Question) -> Json:
    if question.answer_schema is None:
        return one_field(question)
    schema = {
        key: it for key, it in question.answer_schema.items() if key in ("title", "description", "required")
    }
    fields = question.answer_schema.get("properties")
    properties = {name: _field(it) for name, it in fields.items()} if isinstance(fields, dict) else {}
    return schema | {"type": "object", "properties": properties}


def _field(field: object) -> object:
    """ACP has MCP's forms, less the old `enumNames`."""
    if not isinstance(field, dict) or "enumNames" not in field:
        return field
    kept = {key: it for key, it in field.items() if key not in ("enum", "enumNames")}
    return kept | {"oneOf": [{"const": value, "title": label} for label, value in labels(field).items()]}


def _as_sent(request: ev.PermissionRequest, options: list[Json]) -> list[Json]:
    """The gateway may have put its own "always" among an agent's options."""
    sent = {(it["optionId"], it["name"]): it for it in (request.acp or {}).get("options", ())}
    return [
        sent.get((it.option_id, it.name), ours) for it, ours in zip(request.options, options, strict=True)
    ]
