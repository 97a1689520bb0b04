"""The one server of `trunkline wrap`: its settings, and what tells it from others of its name."""

from pathlib import Path

from trunkline.config.entries import ServerConfig
from trunkline.config.model import Config
from trunkline.config.servers.wrap import DEADLINES, TAKEN, Wrap, destination
from trunkline.hub.roster import digest_of
from trunkline.redaction import REDACTOR

NO_DEADLINE_SEC = 10**8


def wrapped_entry(wrap: Wrap, config: Config) -> ServerConfig:
    """Its values have been validated, so no validator is built here."""
    written = config.servers.get(wrap.name) or ServerConfig.model_construct()
    if not isinstance(written, ServerConfig):  # An edit has asked for a restriction that we cannot keep.
        written = ServerConfig(disabled_tools=["*"])
    # The host has deadlines of its own, and ours must not cut off what would work directly.
    settings = dict.fromkeys(DEADLINES, NO_DEADLINE_SEC) | {
        key: getattr(written, key) for key in TAKEN & written.model_fields_set
    }
    launch = {"command": wrap.argv[0], "args": list(wrap.argv[1:]), "env": wrap.env}
    return ServerConfig.model_construct().model_copy(
        update=settings | launch | {"prefix": "", "roots": True, "check_schemas": False, "results": False}
    )


def origin_of(wrap: Wrap, project: Path) -> str:
    """Tells servers of one name apart. A secret that is renewed does not make another server."""
    variables = (f"{name}={value}" for name, value in destination(wrap.env).items())
    words = map(REDACTOR.text, (*variables, *wrap.argv))
    return "@" + digest_of([wrap.name, str(project.resolve()), *words])[:12]
