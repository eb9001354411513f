"""A TPU's metadata often holds tokens, so it is only ever saved encrypted."""

import base64
import hmac
import json
from collections.abc import Mapping

from cryptography.fernet import Fernet, InvalidToken

from tpuflow.settings import Settings


def seal(settings: Settings, metadata: Mapping[str, str]) -> str:
    return _cipher(settings).encrypt(json.dumps(metadata).encode()).decode()


def unseal(settings: Settings, sealed: str) -> dict[str, str] | None:
    """Return None for what was sealed with another deployment secret."""
    try:
        return dict(json.loads(_cipher(settings).decrypt(sealed)))
    except InvalidToken:
        return None


def _cipher(settings: Settings) -> Fernet:
    _, secret = settings.identity()
    key = hmac.digest(secret.encode(), b"tpuflow saved metadata", "sha256")
    return Fernet(base64.urlsafe_b64encode(key))
