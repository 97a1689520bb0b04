"""Gives an `Editor` files, as Zed has them: a write changes the buffer and saves it."""

from pathlib import Path

FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}


class Buffers:
    def __init__(self, editor):
        self.unsaved = {}
        self.read_only = set()
        self.read = []
        self.written = []
        self._editor = editor
        receive = editor._receive

        def receive_and_serve(message):
            receive(message)
            if message.get("method", "").startswith("fs/"):
                editor.send(id=message["id"], **self._serve(**message["params"]))

        editor._receive = receive_and_serve

    def _serve(self, path, content=None, **_):
        file = Path(path)
        if not file.is_relative_to(self._editor.world.project) or (content is None and not file.exists()):
            return {"error": {"code": -32002, "message": "Resource not found"}}
        if content is None:
            self.read.append(file.name)
            return {"result": {"content": self.unsaved.get(file.name) or file.read_text()}}
        if file.name in self.read_only:
            return {"error": {"code": -32603, "message": "It is read-only."}}
        self.unsaved.pop(file.name, None)
        self.written.append(file.name)
        file.write_text(content)
        return {"result": {}}
