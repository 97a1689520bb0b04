"""Permission requests and questions as ACP's one way to ask, `session/request_permission`. No I/O."""

from dataclasses import dataclass

from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.record import Json
from trunkline.wire.rpc import Reply, Result
from trunkline_acp import cards

_SKIP = {"optionId": "skip", "name": "Do not answer", "kind": "reject_once"}


@dataclass(frozen=True)
class Ask:
    request: ev.PermissionRequest | ev.Question
    call: ev.ToolStart | None
    """ACP asks only about a call, so a request without one gets a card of its own."""

    @property
    def card(self) -> ev.ToolStart:
        request = self.request
        label = request.text if isinstance(request, ev.Question) else request.title
        return self.call or ev.ToolStart(tool_call_id=f"trunkline_ask_{request.request_id}", tool_name=label)

    def updates_before(self) -> list[Json]:
        return [] if self.call else [cards.started(self.card)]

    def params(self) -> Json:
        request = self.request
        if isinstance(request, ev.Question):
            choices = [
                {"optionId": str(number), "name": cards.title(choice), "kind": "allow_once"}
                for number, choice in enumerate(request.choices or ())
            ]
            card = cards.awaiting(self.card, request.text) | {"title": cards.title(request.text)}
            return {"toolCall": card, "options": [*choices, _SKIP]}
        options = [
            {"optionId": it.option_id, "name": cards.title(it.name), "kind": it.kind}
            for it in request.options
        ]
        return {"toolCall": cards.awaiting(self.card, request.detail), "options": options}

    def answer(self, reply: Reply) -> Answer:
        """An error, `cancelled` or an option that was not offered is no answer."""
        answer = Answer(request_id=self.request.request_id)
        match reply, self.request:
            case Result({"outcome": {"outcome": "selected", "optionId": str(picked)}}), ev.Question(
                choices=choices
            ):
                answer.value = {str(number): choice for number, choice in enumerate(choices or ())}.get(
                    picked
                )
            case Result({"outcome": {"outcome": "selected", "optionId": str(picked)}}), _:
                answer.option_id = picked
        return answer

    def updates_after(self, resolution: ev.PermissionResolved | ev.QuestionResolved) -> list[Json]:
        went_ahead = resolution.outcome in ("allowed", "answered")
        if self.call is None:
            return [cards.change(self.card.tool_call_id, status="completed" if went_ahead else "failed")]
        return [cards.change(self.call.tool_call_id, status="in_progress")] if went_ahead else []
