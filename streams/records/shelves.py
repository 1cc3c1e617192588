"""Shelves' names."""

import re
from collections.abc import Iterable

DEFAULT_SHELF = "default"
SHELF_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def no_such_shelf(name: str, names: Iterable[str]) -> str:
    return f"there is no shelf {name!r:.80}: the rules have {', '.join(names)}"
