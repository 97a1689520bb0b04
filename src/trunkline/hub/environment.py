"""The environment of a stdio server: enough to run, and none of the engine's keys."""

import os

from trunkline.config.entries import ServerConfig

_BASE = frozenset(
    name
    for group in (
        "PATH HOME USER USERNAME LOGNAME SHELL TERM TZ",
        "DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS",
        "LANG LANGUAGE TMPDIR TMP TEMP",
        "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY",
        "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS",
        "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY",
        "PIP_CERT PIP_CONFIG_FILE PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_TRUSTED_HOST",
        "UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_NATIVE_TLS UV_CACHE_DIR",
        "NPM_CONFIG_REGISTRY NPM_CONFIG_CAFILE NPM_CONFIG_CACHE NPM_CONFIG_PREFIX NPM_CONFIG_USERCONFIG",
    )
    for name in group.split()
)
_BASE_PREFIXES = ("XDG_", "LC_")


def server_environment(config: ServerConfig) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.upper() in _BASE or name.startswith(_BASE_PREFIXES) or name in config.env_vars
    }
    return {"PATH": os.defpath, **inherited, **config.env}
