"""Content blocks and questions."""

import base64
import io
import wave

from tests.support.world import PIXEL

IMAGE = {"type": "image", "mimeType": "image/png", "data": PIXEL}
ROOTS = {"method": "roots/list", "params": {}}
STRING = {"type": "string"}


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": f"Inside {uri}"}}


def silence():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(file.getvalue()).decode()}


def form(message, **fields):
    schema = {"type": "object", "properties": fields}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sample(prompt):
    messages = [{"role": "user", "content": text(prompt)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 64}}
