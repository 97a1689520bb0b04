"""What `trunkline login --gateway` and the gateway say to each other, as JSON in POSTs to `PATH`.

Nothing that a member sends is an address that the gateway contacts, and no other field is taken.
"""

from typing import Annotated, Literal

from mcp.client.oauth import Discovery
from msgspec.structs import asdict
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from trunkline.events.record import Json
from trunkline.interfaces.connection import OAuthConfig

PATH = "/login"
"""Below the MCP endpoint."""
LONGEST_NAME = 1000

_Token = Annotated[str, Field(pattern=r"^[\x21-\x7e]+$", max_length=16_384)]
_Text = Annotated[str, Field(pattern=r"^[\x20-\x7e]+$", max_length=16_384)]
_Scopes = Annotated[tuple[_Text, ...], Field(max_length=500)]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid")


def _as_settings(given: object) -> OAuthConfig:
    return given if isinstance(given, OAuthConfig) else OAuthConfig.parse(given)


class Plan(BaseModel):
    """The gateway's answer to `begin`."""

    client: str
    discovery: Discovery
    scopes: tuple[str, ...]
    oauth: Annotated[OAuthConfig, PlainValidator(_as_settings), PlainSerializer(asdict, return_type=Json)]
    """Without the client's secret or key."""
    wants_code: bool
    """The client has one, so only the gateway can exchange the code for tokens."""


class HandedTokens(_Message):
    issuer: _Text
    """Only compared with the one that the gateway finds."""
    access_token: _Token
    refresh_token: _Text | None = None
    expires_in: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """Not a time, since the two machines' clocks may differ."""
    scopes: _Scopes = ()
    requested_scopes: _Scopes = ()
    client_id: _Text
    client_secret: _Text | None = None
    """Of a client that registered itself for this login."""
    auth_method: Literal["none", "client_secret_post", "client_secret_basic"] | None = None


class HandedCode(_Message):
    callback: _Text
    """It is read, and never visited."""
    state: _Text
    code_verifier: _Text
    redirect_uri: _Text
    """Only repeated to the authorization server, which compares it with the code's."""
    scopes: _Scopes = ()


class Request(_Message):
    server: Annotated[str, Field(max_length=LONGEST_NAME)]
    action: Literal["begin", "keep", "forget"]
    tokens: HandedTokens | None = None
    code: HandedCode | None = None
