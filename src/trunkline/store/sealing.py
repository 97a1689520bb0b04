"""Encrypts what the store must not show, with a key that is not in it.

A sealed value is the key's id, a nonce, and the AES-256-GCM ciphertext. The id tells a wrong key from damage.
"""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from trunkline.config.errors import ConfigError
from trunkline.interfaces.logins import KEY_VARIABLE
from trunkline.redaction import REDACTOR

_SHORTEST_KEY = 32
_ID_BYTES = 8
_NONCE_BYTES = 12


class Keyring:
    def __init__(self, written: str) -> None:
        """Of several keys with commas between, the first seals. Raises ConfigError."""
        keys = [it.strip() for it in written.split(",")]
        if any(len(it) < _SHORTEST_KEY for it in keys):
            flaw = f"has a key of under {_SHORTEST_KEY} characters" if written.strip() else "is not set"
            raise ConfigError(
                f"The gateway's {KEY_VARIABLE} {flaw}, so it can neither store nor read logins. Its operator "
                "must give every replica the same key, such as one from `openssl rand -hex 32`"
            )
        REDACTOR.add(keys)
        derived = (
            HKDF(SHA256(), _ID_BYTES + 32, None, b"trunkline logins 1").derive(os.fsencode(it)) for it in keys
        )
        self._ciphers = {it[:_ID_BYTES]: AESGCM(it[_ID_BYTES:]) for it in derived}

    def seal(self, content: bytes, place: bytes) -> bytes:
        """It can be unsealed only for the same `place`."""
        (key_id, cipher), nonce = next(iter(self._ciphers.items())), os.urandom(_NONCE_BYTES)
        return key_id + nonce + cipher.encrypt(nonce, content, place)

    def unseal(self, sealed: bytes, place: bytes) -> bytes | None:
        """None if it is damaged, or from another place. Raises ConfigError."""
        if (cipher := self._ciphers.get(sealed[:_ID_BYTES])) is None:
            raise ConfigError(
                f"The login was stored with another {KEY_VARIABLE} than this gateway has, and is left as it "
                "is. Its operator must restore that key. If the key is lost, log out with --forget first"
            )
        rest = sealed[_ID_BYTES:]
        try:
            return cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], place)
        except (InvalidTag, ValueError):
            return None
