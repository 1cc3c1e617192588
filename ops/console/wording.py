"""Numbers, times and combk's own messages, as a merchandiser would say them."""

import math
import re
from datetime import date, datetime, timedelta, tzinfo

from ...streams.records.catalogue_changes import counted
from ...streams.records.experiments import COMBK, EXTERNAL, OWN_FIRST, TRENDING
from ...streams.records.shelves import DEFAULT_SHELF
from ...streams.records.times import seconds
from ...streams.selection.shop import Shop

OBJECTIVES = {"clicks": "clicks", "engagement": "engaged clicks", "orders": "orders", "revenue": "revenue"}

_ARMS = {
    COMBK: "Personal picks",
    TRENDING: "What is trending",
    OWN_FIRST: "What they clicked before",
    EXTERNAL: "The shop's own shelf",
}
_SYMBOLS = {"EUR": "€", "USD": "$", "GBP": "£"}
_SPANS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d(:[\d.]+)?(Z|[+-]\d\d:\d\d)")
_QUOTED = re.compile(r"“[^”]*”|(?<!\w)'[^']*'(?!\w)|\"[^\"=]*'[^\"=]*\"")  # as the console or repr does it
_HELD = re.compile(r"\0(\d+)\0")
_REST = r".*?(?= \(likewise |\. Also |$)"  # of one column's fault

# Messages are written for the command line. These turn its flags and terms into the console's, in order.
_REPHRASED = [
    (re.compile(pattern), words)
    for pattern, words in (
        (r": (see|run) `combk [^`]*`( first)?", ""),
        (r"--at (\S+) has passed", r"\1 has passed"),
        (r"give --force to replace it", "tick the box to replace it"),
        (r"If it is, give --catalogue-column.*", "Choose below what it is"),
        (r'give --catalogue-column "start=.*', "choose “Start” or “End” for it"),
        (r'give --catalogue-column "?feature=.*', "choose “Extra detail” for it"),
        (r"give --catalogue-column item=NAME", "choose another column as the item's id"),
        (r"ids with --catalogue-column item=NAME", "ids below"),
        (r"choose with --catalogue-column .*", "choose below"),
        (r"give --catalogue-exact-ids", "tick “Take every id as it is”"),
        (rf"give --(catalogue-)?decimal{_REST}", "choose how numbers are written"),
        (rf"give --(catalogue-)?time-format{_REST}", "choose how dates are written"),
        (r"name (the|its) encoding, as in --.*", "choose its character set"),
        (r"give --(catalogue-)?separator", "save it as an Excel workbook"),
        (r"name one with --catalogue-sheet", "type one's name under “Sheet”"),
        (r"--catalogue-sheet ", "The sheet "),
        (r": give an id$", ". Choose one from the list, or give its id"),
        (r"left out by `where` on (.*)", r"outside the rule on \1"),
        (
            r"slot (\d+) lies beyond a window of w = (\d+)",
            r"there is no place \1: each shopper sees \2 items",
        ),
        (r"w = (\d+) is more than k = (\d+).*", r"a shopper cannot see \1 items on a shelf of \2"),
        (r"\bk = (\d+)", r"the shelf holds \1 items"),
        (r"in slots or shares", "given a place or a share"),
        (r"it has slot (\d+)", r"it has place \1 for every shopper"),
        (r"of the windows", "of shoppers"),
        (r"of each window", "of each shopper's view"),
        (r"window\.slots\.(\d+)", r"place \1"),
        (r"window\.maximum_per", "the limit for each shopper"),
        (r"`?\bslots\b`?", "fixed places"),
        (r"\bmaximum_per\b", "limit per"),
        (r"this period's max_changes are spent", "no more new items are allowed this period"),
        (r"\bmax_changes\b", "the limit on new items"),
        (r"\bK-set\b", "selection"),
        (r"\b(undo|back) to revision\b", r"\1 to change"),
        (rf"\bshelf {DEFAULT_SHELF}\b|(?<=run on ){DEFAULT_SHELF}\b", "main shelf"),
        (rf"^{DEFAULT_SHELF}: ", "main shelf: "),
        (r"(?<=mode )auto\b|\bauto(?= mode)|(?<= to )auto$", "automatic"),
        (r"^the catalogue is now the range", "from now on, only items in the catalogue are shown"),
        (r"^the catalogue is no longer the range", "items outside the catalogue can be shown again"),
        (r"(not )?among the items held", r"\1one of the items that it keeps"),
        (r"^where: ", "only these items: "),
        (r"\bnot started\b", "not on sale yet"),
        (r"\bregular_price\b", "regular price"),
        (r"is not a time from 1970 on", "is not a date"),
        (r"`", ""),
    )
]


def shelf_label(name: str) -> str:
    return "Main shelf" if name == DEFAULT_SHELF else name


def arm_label(arm: str) -> str:
    return _ARMS.get(arm) or (shelf_label(arm) if arm == DEFAULT_SHELF else f"The shelf {arm}")


def number(value: float) -> str:
    """To two figures at least, with thousands marked."""
    digits = 0 if abs(value) >= 10 else 1 if abs(value) >= 1 else 2
    return f"{round(value, digits) + 0:,.15g}".replace("-", "−")


def compact(value: float) -> str:
    """For an axis: 2.5k."""
    size, letter = next((each for each in ((1e6, "M"), (1e3, "k")) if abs(value) >= each[0]), (1, ""))
    return number(value / size) + letter


def percent(share: float, *, signed: bool = False) -> str:
    digits = 0 if abs(share) >= 0.1 or share == 0 else 1
    if not signed and 0 < share < 0.001:
        return "under 0.1%"
    return f"{share:{'+' * signed}.{digits}%}".replace("-", "−")


def span(length: float) -> str:
    """Such as `3 hours`, in the largest unit that it fills."""
    unit, size = next((each for each in _SPANS if length >= each[1]), _SPANS[-1])
    return counted(round(length / size), unit)


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


class Words:
    """In one shop's time zone and currency, and with its items' names."""

    def __init__(self, shop: Shop, zone: tzinfo, currency: str | None) -> None:
        self._catalogue, self.zone, self._currency = shop.catalogue, zone, currency
        self._period, self.today = shop.settings.ingest.period, self.local(shop.now).date()

    def item(self, item: str) -> str:
        entry = self._catalogue.get(item)
        return (entry and entry.name) or item

    def money(self, value: float, currency: str | None = None, *, exact: bool = True) -> str:
        currency = currency or self._currency or ""
        sign, digits = "−" * (value < 0), f"{abs(value):,.{2 if exact or abs(value) < 100 else 0}f}"
        return sign + (
            f"{_SYMBOLS[currency]}{digits}" if currency in _SYMBOLS else f"{digits} {currency}".strip()
        )

    def amount(self, value: float, objective: str) -> str:
        if objective == "revenue":
            return self.money(value, exact=False) + " in revenue" * (not self._currency)
        figure, unit = number(value), OBJECTIVES[objective]
        return f"{figure} {unit[:-1] if figure == '1' else unit}"

    @property
    def per_period(self) -> str:
        unit, size = next(each for each in _SPANS if self._period % each[1] == 0 or each[1] == 1)
        count = round(self._period / size)
        return f"every {count} {unit}s" if count > 1 else "an hour" if unit == "hour" else f"a {unit}"

    def local(self, time: float) -> datetime:
        """A time beyond the calendar's end, which rules may hold, stays just inside it."""
        latest = datetime.max.replace(tzinfo=self.zone) - timedelta(days=2)
        return datetime.fromtimestamp(min(max(time, 0), latest.timestamp()), self.zone)

    def time(self, time: float | str) -> str:
        moment = self.local(seconds(time) if isinstance(time, str) else time)
        return f"{moment:%a} {self.day(moment)}, {moment:%H:%M}"

    def day(self, day: date) -> str:
        return f"{day.day} {day:%b}" + f" {day.year}" * (day.year != self.today.year)

    def field(self, time: float | None) -> str:
        """As a `datetime-local` input takes it."""
        return "" if time is None or math.isinf(time) else f"{self.local(time):%Y-%m-%dT%H:%M}"

    def clause(self, message: object) -> str:
        """Text in quotes is someone's own. It stays as it is, but an id becomes its item's name."""
        quotes: list[str] = []

        def hold(found: re.Match[str]) -> str:
            quotes.append(found[0] if found[0][0] == "“" else f"“{self.item(found[0][1:-1])}”")
            return f"\0{len(quotes) - 1}\0"

        text = _QUOTED.sub(hold, str(message).replace("\0", ""))
        for pattern, words in _REPHRASED:
            text = pattern.sub(words, text)
        return _HELD.sub(lambda found: quotes[int(found[1])], _TIME.sub(self._time_or_text, text))

    def line(self, message: object) -> str:
        text = self.clause(message)
        return text[:1].upper() + text[1:]

    def sentence(self, message: object) -> str:
        return self.line(message).removesuffix(".") + "."

    def _time_or_text(self, found: re.Match[str]) -> str:
        try:
            return self.time(found[0])
        except ValueError:  # it is the mistake that the message is about
            return found[0]
