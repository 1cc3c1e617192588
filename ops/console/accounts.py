"""The accounts file: who may sign in, as what, and the hash of their password."""

import hashlib
import hmac
import logging
import secrets
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from ...streams.admin.revising import MAX_AUTHOR
from .records import write_private

log = logging.getLogger(__name__)

Role = Literal["viewer", "editor"]

SHORTEST_PASSWORD = 12
_FIRST_ACCOUNT = "admin"
_SCRYPT = {"n": 2**14, "r": 8, "p": 5}  # one of OWASP's settings: 16 MB


class Account(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    role: Role
    password: Annotated[str, msgspec.Meta(pattern=r"^scrypt:[0-9a-f]{32}:[0-9a-f]{128}$")]


class Accounts:
    """The file is read at each request, so a change needs no restart."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> dict[str, Account]:
        try:
            return msgspec.convert(tomllib.loads(self._path.read_text("utf-8-sig")), dict[str, Account])
        except ValueError as error:
            raise ValueError(
                f"{self._path}: {error}. Set accounts with `combk console --set-account`"
            ) from None

    def set(self, name: str, role: Role, password: str) -> None:
        if not (0 < len(name) <= MAX_AUTHOR and name.isprintable() and name == name.strip()):
            raise ValueError(
                f"a name needs 1 to {MAX_AUTHOR} printable characters, with no space at its ends"
            )
        if len(password) < SHORTEST_PASSWORD:
            raise ValueError(
                f"the password is too easy to guess: give {SHORTEST_PASSWORD} characters or more"
            )
        accounts = self.read() if self._path.exists() else {}
        accounts[name] = Account(role, _hashed(password, secrets.token_hex(16)))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        write_private(self._path, msgspec.toml.encode(accounts))

    def ensure(self) -> None:
        """Check the file, or start one with an editor whose password is written beside it."""
        if not self._path.exists():
            password, note = secrets.token_urlsafe(18), Path(f"{self._path}.first-password")
            note.parent.mkdir(parents=True, exist_ok=True)
            write_private(note, f"{password}\n".encode())
            self.set(_FIRST_ACCOUNT, "editor", password)
            log.info("Made %s. Sign in as %s, with the password in %s", self._path, _FIRST_ACCOUNT, note)
        self.read()

    def verify(self, name: str, password: str) -> Account | None:
        """An unknown name takes as long as a wrong password."""
        account = self.read().get(name)
        stored = account.password if account else f"scrypt:{'0' * 32}:"
        return account if hmac.compare_digest(_hashed(password, stored.split(":")[1]), stored) else None


def _hashed(password: str, salt: str) -> str:
    key = hashlib.scrypt(password.encode(errors="replace"), salt=bytes.fromhex(salt), **_SCRYPT)
    return f"scrypt:{salt}:{key.hex()}"
