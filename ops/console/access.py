"""Who is asking: whoever is on this machine while the console is on loopback, or else someone signed in."""

import asyncio
import hashlib
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

import msgspec
from aiohttp import web

from ...streams.admin.revising import default_author
from ...streams.services.api.access import is_loopback
from .accounts import Account, Accounts, Role
from .forms import Refusal
from .records import Records

COOKIE = "combk_session"
SESSION_SECONDS = 7 * 86400

_ATTEMPT_SECONDS = 15 * 60
# Failures in that time: for one name from one address, from one address, and for one name. The last is
# high, so that a stranger cannot easily lock someone out.
_MOST_ATTEMPTS = (5, 50, 200)


@dataclass(frozen=True)
class User:
    name: str
    role: Role = "editor"

    @property
    def may_edit(self) -> bool:
        return self.role == "editor"


class Access:
    def __init__(self, host: str, accounts_file: Path | str | None) -> None:
        if accounts_file is None and not is_loopback(host):
            raise ValueError(f"--host {host} is open to other machines: give --accounts FILE")
        self.accounts = None if accounts_file is None else Accounts(Path(accounts_file))
        if self.accounts:
            self.accounts.ensure()

    def check(self, request: web.Request) -> None:
        """Refuse what another site's page, or a proxy in front of an open console, could send."""
        headers = request.headers
        # A web page can point its own name at 127.0.0.1, but it cannot hide that name.
        is_direct = is_loopback(request.url.host or "") and not (
            "Forwarded" in headers or "X-Forwarded-For" in headers
        )
        if not (self.accounts or is_direct):
            raise Refusal("This console has no sign-in, so it answers only on its own machine.", status=403)
        site = headers.get("Sec-Fetch-Site")  # which browsers send only over HTTPS or to loopback
        if request.method in ("GET", "HEAD"):
            is_ours = site in (None, "none", "same-origin") or headers.get("Sec-Fetch-Dest") == "document"
        else:
            is_ours = (
                site == "same-origin"
                if site
                else headers.get("Origin", "").partition("://")[2] == request.host
            )
        if not is_ours:
            raise Refusal("That request did not come from the console's own pages.", status=403)


class _Session(msgspec.Struct, frozen=True):
    name: str
    expires: float
    password: str  # a digest of its hash, so that a new password ends the session


class Sessions:
    def __init__(self, accounts: Accounts | None, folder: Path) -> None:
        self._accounts, self._records = accounts, Records(folder, _Session)
        self._attempts: deque[tuple[float, tuple[object, ...]]] = deque()

    def user(self, request: web.Request) -> User | None:
        if self._accounts is None:
            return User(default_author())
        session = self._records.get(request.cookies.get(COOKIE, ""))
        if session is None or session.expires < time.time():
            return None
        account = self._accounts.read().get(session.name)
        return User(session.name, account.role) if account and _digest(account) == session.password else None

    async def start(self, name: str, password: str, address: str | None) -> str:
        """Return the new session's token. An attempt counts from when it begins, so none slips past."""
        now, attempt = time.monotonic(), ((name, address), address, (name,))
        while self._attempts and self._attempts[0][0] < now - _ATTEMPT_SECONDS:
            self._attempts.popleft()
        counts = Counter(key for _, keys in self._attempts for key in keys)
        if any(counts[key] >= most for key, most in zip(attempt, _MOST_ATTEMPTS, strict=True)):
            raise Refusal(f"Too many attempts. Try again in {_ATTEMPT_SECONDS // 60} minutes.", status=429)
        self._attempts.append((now, attempt))
        account = await asyncio.to_thread(self._accounts.verify, name, password) if self._accounts else None
        if not account:
            raise Refusal("That name and password do not match.", "password")
        self._attempts = deque(each for each in self._attempts if each[1] != attempt)
        token = secrets.token_urlsafe(32)
        self._records.expire(SESSION_SECONDS)
        self._records.put(token, _Session(name, time.time() + SESSION_SECONDS, _digest(account)))
        return token

    def end(self, request: web.Request) -> None:
        self._records.delete(request.cookies.get(COOKIE, ""))


def _digest(account: Account) -> str:
    return hashlib.sha256(account.password.encode()).hexdigest()
