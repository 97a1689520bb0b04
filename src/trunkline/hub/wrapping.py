"""The one server of `trunkline wrap`: its settings, and what tells it from others of its name."""

from pathlib import Path

from msgspec.structs import replace

from trunkline.config.entries import ServerConfig
from trunkline.config.model import Config
from trunkline.config.servers.wrap import TAKEN, WRAP_DEFAULTS, Wrap, destination
from trunkline.hub.roster import digest_of
from trunkline.redaction import REDACTOR


def wrapped_entry(wrap: Wrap, config: Config) -> ServerConfig:
    written = config.servers.get(wrap.name) or WRAP_DEFAULTS
    if not isinstance(written, ServerConfig):  # An edit has asked for a restriction that we cannot keep.
        written = replace(WRAP_DEFAULTS, disabled_tools=["*"])
    return ServerConfig(
        command=wrap.argv[0],
        args=list(wrap.argv[1:]),
        env=wrap.env,
        prefix="",
        roots=True,
        check_schemas=False,
        results=False,
        **{key: getattr(written, key) for key in TAKEN},
    )


def origin_of(wrap: Wrap, project: Path) -> str:
    """Tells servers of one name apart. A secret that is renewed does not make another server."""
    variables = (f"{name}={value}" for name, value in destination(wrap.env).items())
    words = map(REDACTOR.text, (*variables, *wrap.argv))
    return "@" + digest_of([wrap.name, str(project.resolve()), *words])[:12]
