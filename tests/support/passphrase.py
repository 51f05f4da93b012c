"""Pulumi's passphrase encryption, so that a test reads and writes secrets without a CLI call."""

import base64
import functools
import hashlib
import json
import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SALT = base64.b64encode(b"eventsta").decode()
SIGNATURE, SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"


@functools.cache
def _cipher(passphrase, salt):
    return AESGCM(hashlib.pbkdf2_hmac("sha256", passphrase.encode(), base64.b64decode(salt), 1_000_000))


def encrypt(text, passphrase):
    nonce = os.urandom(12)
    sealed = _cipher(passphrase, SALT).encrypt(nonce, text.encode(), None)
    return f"v1:{base64.b64encode(nonce).decode()}:{base64.b64encode(sealed).decode()}"


def encryption_salt(passphrase):
    return f"v1:{SALT}:{encrypt('pulumi', passphrase)}"


def reveal(value, passphrase, salt):
    """A value from a state file, with each secret in it decrypted."""
    if isinstance(value, list):
        return [reveal(item, passphrase, salt) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(SIGNATURE) == SECRET:
        nonce, sealed = map(base64.b64decode, value["ciphertext"].split(":")[1:])
        return reveal(json.loads(_cipher(passphrase, salt).decrypt(nonce, sealed, None)), passphrase, salt)
    return {key: reveal(item, passphrase, salt) for key, item in value.items()}
