"""Reads a product feed in RSS or Atom, as Merchant Center takes it."""

import io
import re
from typing import Any, NoReturn
from xml.parsers import expat

from ..sources import Source

_ITEMS = ("item", "entry")
_LISTS = ("product_type",)  # one element for each, so a comma in it is part of the name


def is_xml(source: Source) -> bool:
    with io.TextIOWrapper(source.unpacked(), source.encoding(None), errors="replace") as text:
        return bool(re.match(r"\s*<[?!A-Za-z]", text.read(1024)))


def read_feed(source: Source, encoding: str | None) -> list[tuple[int, dict[str, Any]]]:
    """Return each item's line and attributes. Nothing is fetched, and no entity is expanded."""
    feed = _Feed(encoding if source.encoding(encoding) == encoding else None)  # or as the file declares
    with source.unpacked() as stream:
        try:
            feed.parser.ParseFile(stream)
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(f"it is not well-formed XML: {error}") from None
    if not feed.items:
        raise ValueError("it is XML, but no RSS or Atom feed with an <item> or <entry> for each product")
    return feed.items


class _Feed:
    """Collects the text of each item's children, but not what lies deeper, such as shipping's price."""

    def __init__(self, encoding: str | None) -> None:
        self.items: list[tuple[int, dict[str, Any]]] = []
        self._depth = 0  # 1 in an item, 2 in one of its attributes
        self._text: list[str] = []
        self._prefixed: dict[str, Any] = {}
        self.parser = parser = expat.ParserCreate(encoding)
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._characters, _refuse_entity

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if self._depth:
            self._depth += 1
            if self._depth == 2:
                linked = "href" in attributes and attributes.get("rel", "alternate") == "alternate"
                self._text = [attributes["href"]] if linked else []
        elif tag.rpartition(":")[2] in _ITEMS:
            self._depth, self._prefixed = 1, {}
            self.items.append((self.parser.CurrentLineNumber, {}))

    def _characters(self, text: str) -> None:
        if self._depth == 2:
            self._text.append(text)

    def _end(self, tag: str) -> None:
        if self._depth == 2:
            prefix, _, name = tag.rpartition(":")
            held, text = self._prefixed if prefix else self.items[-1][1], "".join(self._text).strip()
            if name in _LISTS:
                held.setdefault(name, []).append(text)
            elif not held.get(name):
                held[name] = text
        elif self._depth == 1:
            self.items[-1][1].update(self._prefixed)  # `g:id` before Atom's own `id`
        self._depth = max(self._depth - 1, 0)


def _refuse_entity(name: str, *_: object) -> NoReturn:
    raise ValueError(f"it declares the XML entity {name!r:.80}, and a feed may declare none")
