"""What a front needs of the config's `oidc`, to make a named client of a token's holder."""

from trunkline.config.oidc import HOLDER_PREFIX as HOLDER_PREFIX
from trunkline.config.oidc import OidcConfig as OidcConfig
from trunkline.config.oidc import is_secure as is_secure
