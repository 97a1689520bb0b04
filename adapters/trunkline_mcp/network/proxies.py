"""Which proxy a URL goes through, by the variables that curl reads."""

import ipaddress
import os
import urllib.request

import httpx2
from msgspec import Struct

from trunkline.wire.loopback import is_loopback

_SCHEMES = ("http", "https", "socks5", "socks5h")
_UNSPECIFIED = ("0.0.0.0", "::")


class BadProxy(Exception):
    """Its text never quotes the variable's value, which may hold a password."""


class Proxy(Struct, frozen=True):
    url: httpx2.URL
    setting: str
    """Where it was named."""

    def __repr__(self) -> str:
        """Without the password that its URL may have."""
        return f"the proxy {self.url.netloc.decode()} ({self.setting})"

    def answers_for(self, url: httpx2.URL) -> bool:
        """Whether it may write a response itself. In a tunnel it only carries bytes."""
        return url.scheme == "http" and self.url.scheme in ("http", "https")


def proxy_for(url: httpx2.URL) -> Proxy | None:
    """Raises BadProxy only if the setting that this URL needs is wrong."""
    settings = urllib.request.getproxies()
    key = url.scheme if url.scheme in settings else "all"
    if key not in settings or _is_this_machine(url.host) or _is_exempt(url, settings.get("no", "")):
        return None
    names = [name for name in (f"{key}_proxy", f"{key.upper()}_PROXY") if os.environ.get(name)]
    return _parse(settings[key].strip(), names[0] if names else "the system's settings")


def _parse(text: str, setting: str) -> Proxy:
    try:
        url = httpx2.URL(text if "://" in text else f"http://{text}")
    except httpx2.InvalidURL:
        url = httpx2.URL()
    # After a bare "/", "?" or "#" in a password, the start of that password is taken for the port.
    if not url.host or b"@" in url.raw_path or "@" in url.fragment:
        raise BadProxy(f"the proxy in {setting} is not a URL. Percent-encode any password in it")
    if url.scheme == "socks":  # As GNOME writes it.
        url = url.copy_with(scheme="socks5")
    if url.scheme not in _SCHEMES:
        raise BadProxy(f"the proxy in {setting} has none of the schemes {', '.join(_SCHEMES)}")
    return Proxy(url, setting)


def _is_this_machine(host: str) -> bool:
    """It takes more than `is_loopback`, since a proxy would understand any of these as its own machine."""
    return is_loopback(host) or host in _UNSPECIFIED or f".{host.rstrip('.')}".endswith(".localhost")


def _is_exempt(url: httpx2.URL, no_proxy: str) -> bool:
    host = url.host.rstrip(".")
    port = url.port or (443 if url.scheme == "https" else 80)
    entries = no_proxy.lower().replace(",", " ").split()
    # The standard library adds the exceptions in macOS's settings, but knows no networks or wildcards.
    return any(_covers(entry, host, port) for entry in entries) or urllib.request.proxy_bypass(host)


def _covers(entry: str, host: str, port: int) -> bool:
    name = entry.rpartition("://")[2].rstrip("/")
    if name.count(":") == 1 or "]:" in name:
        name = name.removesuffix(f":{port}")
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(name.strip("[]"), strict=False)
    except ValueError:
        return name == "*" or f".{host}".endswith(f".{name.strip('*.')}")
