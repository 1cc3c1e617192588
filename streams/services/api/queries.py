"""Reads and checks the parameters of a call."""

from dataclasses import dataclass

from aiohttp import web

from ...records.events import MAX_ID_LENGTH
from ...records.fields import Condition
from ...records.rules import MAX_FIELDS
from ...records.shelves import DEFAULT_SHELF

_FLAGS = {"true": True, "false": False}
_REPEATABLE = ("exclude", "where")


@dataclass(frozen=True)
class WindowQuery:
    user: str
    shelf: str
    n: int | None
    exclude: frozenset[str]
    where: dict[str, Condition]
    details: bool
    preview: bool

    @classmethod
    def of(cls, request: web.Request) -> "WindowQuery":
        """Raises ValueError with what to tell the caller."""
        refuse_unknown(request, *cls.__dataclass_fields__)
        query = request.query
        user, n = query.get("user", ""), query.get("n")
        details, preview = (_flag(name, query.get(name, "false")) for name in ("details", "preview"))
        if not 0 < len(user) <= MAX_ID_LENGTH:
            raise ValueError(f"give ?user= an id of 1 to {MAX_ID_LENGTH} characters")
        if n is not None and not (n.isascii() and n.isdigit() and len(n) < 10 and int(n)):
            raise ValueError("give ?n= a whole number from 1")
        # An id may itself hold a comma.
        exclude = frozenset(item for each in query.getall("exclude", ()) for item in (each, *each.split(",")))
        where = _conditions(query.getall("where", []))
        return cls(
            user, query.get("shelf", DEFAULT_SHELF), int(n) if n else None, exclude, where, details, preview
        )


def refuse_unknown(request: web.Request, *known: str) -> None:
    """A misspelt `preview` must not be recorded as a window that was shown."""
    query = request.query
    for name in query:
        if name not in known:
            raise ValueError(f"unknown parameter {name!a:.80}: {request.path} takes {', '.join(known)}")
        if name not in _REPEATABLE and len(query.getall(name)) > 1:
            raise ValueError(f"give ?{name}= once")


def _flag(name: str, text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(f"give ?{name}= true or false")
    return _FLAGS[text.lower()]


def _conditions(pairs: list[str]) -> dict[str, Condition]:
    if len(pairs) > MAX_FIELDS:
        raise ValueError(f"give ?where= at most {MAX_FIELDS} times")
    values: dict[str, list[str | bool]] = {}
    for pair in pairs:
        field, _, value = pair.partition(":")
        if not (field and value):
            raise ValueError("give ?where= as FIELD:VALUE, such as category:toys")
        values.setdefault(field, []).append(_FLAGS.get(value.lower(), value))
    return {field: tuple(each) for field, each in values.items()}
