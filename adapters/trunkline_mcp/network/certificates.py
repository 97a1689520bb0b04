"""Which certificate authorities are trusted."""

import logging
import os
import ssl

import httpx2

log = logging.getLogger(__name__)

_OPENSSL_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
# OpenSSL's codes for a chain that leads to no trusted authority.
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)


class Trust:
    """Takes tens of milliseconds to make."""

    def __init__(self) -> None:
        self._unread: list[str] = []
        if any(os.environ.get(name) for name in _OPENSSL_VARIABLES):
            self.context = ssl.create_default_context()  # Each replaces the system's file or folder.
        else:
            self.context = httpx2.create_ssl_context(trust_env=False)
        # As in curl. Python 3.13's strictness refuses the certificates that many inspecting proxies make.
        self.context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        bundles = {path: name for name in _BUNDLE_VARIABLES if (path := os.environ.get(name))}
        for path, name in bundles.items():
            self._add(path, name)

    def explain(self, error: ssl.SSLCertVerificationError) -> str:
        # macOS's verifier gives other codes, and its own words.
        reason = str(getattr(error, "verify_message", error)).rstrip(".")
        cures = self._unread
        if not cures and getattr(error, "verify_code", None) in _UNKNOWN_ISSUER:
            cures = [
                "To trust its issuer, add that to the system's store or name its file in NODE_EXTRA_CA_CERTS"
            ]
        return ". ".join([f"certificate was refused: {reason}", *cures])

    def _add(self, path: str, variable: str) -> None:
        """As in Node, a bad file costs only the hosts that needed it."""
        try:
            self.context.load_verify_locations(os.path.expanduser(path))
        except OSError as error:
            reason = (
                "it is not a file of PEM certificates" if isinstance(error, ssl.SSLError) else error.strerror
            )
            self._unread.append(f"{variable} names {path}, which could not be read: {reason}")
            log.warning("%s", self._unread[-1])
