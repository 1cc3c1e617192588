"""Reads a catalogue's cells as numbers, dates, states and lists."""

import ast
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from ..reading import ReadOptions
from ..values import ABSENT, NUMBER_HELP, TIME_HELP, connect, day_comes_first, refuse_dates_as_numbers
from .cells import Cells
from .columns import Meaning
from .layouts import BOOLEANS, PLAIN, STATES, stem, word

PRICES = ("price", "sale_price", "former_price")
_NUMBERS = (*PRICES, "cost", "value", "stock")
_TIMES = ("start", "end", "sale_start", "sale_end", "sale_dates", "stock_time")
_DAY = 86_400_000_000  # microseconds
_LAST_DAY = datetime(9999, 12, 29)  # a later one means never, and might overflow in another zone

_SIGN = "[$¢-¥֏؋৳฿៛\u20a0-\u20c0円元원]"
_CURRENCY = (
    rf"[A-Z]{{3}}|[A-Z]{{0,3}}{_SIGN}|(?i:kr|zł|kč|ft|lei|rs|rp|rm|r|fr|tl|руб|грн|лв|euros?|eur|usd|gbp)\.?"  # noqa: RUF001
)
_MONEY = re.compile(rf"({_CURRENCY})?\s*([-−+]?[\d.,][\d.,'’\s]*?)(?:[.,][-–]{{1,2}})?\s*({_CURRENCY})?")  # noqa: RUF001
_CODES = {"€": "EUR", "£": "GBP", "₹": "INR", "R$": "BRL", "US$": "USD", "zł": "PLN", "Kč": "CZK"}
_MARKS = {
    "point": r"\.(\d\d?|\d{4,})$|^0\.|\d{4}\.|,\d+[.,]",
    "comma": r",(\d\d?|\d{4,})$|^0,|\d{4},|\.\d+[.,]",
}
_THOUSAND_OR_ONE = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_INTERVAL = re.compile(r"(\d{4}-[^/]+?)\s*/\s*(\d{4}-[^/]+)")
_ZONED = re.compile(r":\d\d(\.\d+)?\s*([AP]M\s*)?(?![AP]M)([+-]\d|[A-Z])|\dZ$", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"\d[:T]\d|\d{9}")
SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z]+[!?]|DIV/0!)$")


def read_values(cells: Cells, meaning: Meaning, reading: ReadOptions, zone: tzinfo) -> dict[str, list[Any]]:
    """Give each field's value in each row. Of a field's columns, the first that has a value counts."""
    reader = _Reader(cells, meaning, reading, zone)
    values: dict[str, list[Any]] = {}
    faults: dict[str, str] = {}  # by column, so that one pass mends the whole file
    combiners: dict[str, Any] = {"available": both, "stock": _total if meaning.by_location else _either}
    for name, columns in meaning.fields.items():
        for column in columns if name != "item" else ():
            for target, read in reader.readers(name, column).items():
                try:
                    column_values = cells.convert(column, partial(_checked, read))
                except ValueError as fault:
                    faults.setdefault(column, str(fault))
                    continue
                combine = combiners.get(target, _either)
                values[target] = (
                    list(map(combine, values[target], column_values)) if target in values else column_values
                )
    if faults:
        raise ValueError(". Also ".join(faults.values()))
    return values


def both(first: bool | None, second: bool | None) -> bool | None:
    """An item is available unless something says that it is not."""
    return second if first is None else first and second is not False


def feature(text: str) -> str | None:
    if text.lower() in ("true", "false"):
        return text.lower()
    if (entries := _list(text)) is not None:
        return ", ".join(entries) or None
    return None if SPREADSHEET_ERROR.match(text) else _tidy(text) or None


def _tidy(text: str) -> str:
    """Make texts that look alike equal, so that a rule which names one finds the other."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def _either(first: Any, second: Any) -> Any:
    return second if first is None else first


def _total(first: float | None, second: float | None) -> float | None:
    """An oversold location takes nothing from the others."""
    counts = [max(count, 0.0) for count in (first, second) if count is not None]
    return sum(counts) if counts else None


def _checked(read: Any, text: str) -> Any:
    if SPREADSHEET_ERROR.match(text):
        raise ValueError("is a formula's error: mend the formula, or empty the cell")
    return read(text)


def _is_absent(text: str) -> bool:
    return text.lower() in ABSENT or text.startswith("0000-00-00")


def _list(text: str) -> list[str] | None:
    """The entries of a list as JSON or a data frame writes it, or None for other text."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        entries = ast.literal_eval(text) if text.startswith("['") else msgspec.json.decode(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return [_tidy(str(each)) for each in entries if each not in (None, "")]


def _categories(text: str, *, several: bool) -> tuple[str, ...] | None:
    entries = _list(text)
    if entries is None:
        text = text.replace("&amp;", "&")  # as WordPress stores a name
        entries = re.split(r"(?<!\\),|[;|]", text) if several else [text]
    return tuple(dict.fromkeys(filter(None, (_tidy(each.replace("\\,", ",")) for each in entries)))) or None


def _first_link(text: str) -> str | None:
    return next(iter(_categories(text, several=False) or ()), "").split(", ")[0].split(",http")[0] or None


def _money(text: str) -> tuple[str, str | None]:
    """Split a price into its number and its currency."""
    if not (found := _MONEY.fullmatch(text[:100])) or len(text) > 100:
        return text, None
    currency = found[3] or found[1]
    return found[2], currency and _CODES.get(currency, currency.upper() if len(currency) == 3 else currency)


class _Reader:
    """Parses all the distinct numbers and dates at once, since one may settle how to read another."""

    def __init__(self, cells: Cells, meaning: Meaning, reading: ReadOptions, zone: tzinfo) -> None:
        self._cells, self._meaning, self._reading, self._zone = cells, meaning, reading, zone
        self._states = STATES | meaning.layout.states
        self._money = {text: _money(text) for text in self._texts(_NUMBERS)}
        numbers = list({number for number, _ in self._money.values()})
        times = [part for text in self._texts(_TIMES) for part in _ends(text)]
        self._decimal = reading.decimal or _decimal(numbers)
        self._numbers: dict[str, float | None] = {}
        self._times: dict[str, int | None] = {}
        if numbers or times:
            with connect(msgspec.structs.replace(reading, decimal=self._decimal)) as db:
                self._numbers = _apply(db, numbers, "number(x)")
                self._times = _parse_times(db, times, reading) if times else {}

    def readers(self, name: str, column: str) -> Mapping[str, Any]:
        """For each field that a column gives, the function that reads its text."""
        layout, theirs = self._meaning.layout, self._cells.names[column]
        if name in PRICES:
            return {name: self._price} | self._currency(name, column)
        if name == "sale_dates":
            return {"sale_start": partial(self._bound, 0), "sale_end": partial(self._bound, 1)}
        if name == "hidden":
            return {"available": self._not_hidden}
        listed = (
            stem(theirs) in map(stem, layout.lists + PLAIN.lists) or self._reading.layout.several_categories
        )
        readers = {
            "name": _tidy,
            "cost": self._amount,
            "value": self._amount,
            "stock": self._stock,
            "available": self._state,
            "backorders": self._state,
            "category": partial(_categories, several=listed),
            "currency": lambda text: _CODES.get(text, text.upper()),
            "link": layout.link.format if column in self._meaning.fields.get("family", ()) else str,
            "image": _first_link,
        } | {each: partial(self._time, last=each.endswith("end")) for each in _TIMES}
        return {name: readers.get(name, str)}

    def _texts(self, fields: Sequence[str]) -> set[str]:
        columns = (column for name in fields for column in self._meaning.fields.get(name, ()))
        return {text for column in columns for text in self._cells.distinct(column) if not _is_absent(text)}

    def _currency(self, name: str, column: str) -> dict[str, Any]:
        """A price's currency stands in its cell or in the header, unless it has a column."""
        if name == "former_price" or "currency" in self._meaning.fields:
            return {}
        in_header = re.search(rf"[(\[]\s*({_CURRENCY})\s*[)\]]$|({_SIGN})$", self._cells.names[column])
        usual = _money(f"0 {in_header[1] or in_header[2]}")[1] if in_header else None
        named = {text: self._money.get(text, (text, None))[1] for text in self._cells.distinct(column)}
        return {"currency": lambda text: named[text] or usual} if usual or any(named.values()) else {}

    def _number(self, text: str, *, may_be_fine: bool = False) -> float | None:
        """Only a number that `may_be_fine`, such as a margin, is likely to have three decimals."""
        if _is_absent(text):
            return None
        digits = self._money[text][0]
        settled = may_be_fine or self._decimal or self._cells.typed or not _THOUSAND_OR_ONE.fullmatch(digits)
        if (number := self._numbers[digits]) is None or not settled:
            raise ValueError(NUMBER_HELP)
        return number

    def _amount(self, text: str, *, may_be_fine: bool = True) -> float | None:
        if (number := self._number(text, may_be_fine=may_be_fine)) is not None and number < 0:
            raise ValueError("is negative, and must be 0 or more")
        return number

    def _price(self, text: str) -> float | None:
        return self._amount(text, may_be_fine=False)

    def _stock(self, text: str) -> float | None:
        if not text[-1].isdigit() and (stocked := (STATES | BOOLEANS).get(word(text))) is not None:
            return None if stocked else 0.0
        return self._number(text)

    def _state(self, text: str) -> bool | None:
        state = self._states.get(word(text), BOOLEANS.get(word(text)))
        if state is None and not _is_absent(text):
            raise ValueError(
                "does not say whether the item can be bought: write yes, no, in stock or out of stock, "
                "or if the column means something else, give --catalogue-column feature=NAME"
            )
        return state

    def _not_hidden(self, text: str) -> bool | None:
        hidden = text in ("x", "X") or BOOLEANS.get(word(text))
        return self._state(text) if hidden is None else not hidden

    def _bound(self, which: int, text: str) -> datetime | None:
        if len(ends := _ends(text)) == 1 and not _is_absent(text):
            raise ValueError("is not a start and an end, as in 2026-03-01T00:00+0100/2026-03-07T23:59+0100")
        return self._time(ends[-which], last=bool(which))

    def _time(self, text: str, *, last: bool) -> datetime | None:
        """A `last` date without a time of day includes its day."""
        if _is_absent(text):
            return None
        if (micros := self._times.get(text)) is None or not 0 <= micros < 2_932_897 * _DAY:
            raise ValueError(TIME_HELP)
        moment = datetime(1970, 1, 1) + timedelta(microseconds=micros)
        is_epoch = self._reading.time_format in (None, "epoch", "day-first", "month-first") and re.fullmatch(
            r"[\d,]+(\.\d+)?", text
        )
        if is_epoch or moment > _LAST_DAY or _ZONED.search(text):
            return moment.replace(tzinfo=UTC)
        if last and micros % _DAY == 0 and not _TIME_OF_DAY.search(text):
            moment += timedelta(days=1)
        return moment.replace(tzinfo=self._zone).astimezone(UTC)


def _ends(text: str) -> Sequence[str]:
    """The start and end of an ISO 8601 interval, or the text alone."""
    return found.groups() if (found := _INTERVAL.fullmatch(text)) else [text]


def _decimal(numbers: Iterable[str]) -> Any:
    """Infer the decimal mark from numbers such as 12,50, so that 1.500 is no longer ambiguous."""
    lines = "\n".join(numbers)
    shown = [name for name, pattern in _MARKS.items() if re.search(pattern, lines, re.MULTILINE)]
    return shown[0] if len(shown) == 1 else None


def _apply(db: duckdb.DuckDBPyConnection, texts: list[str], expression: str) -> dict[str, Any]:
    db.register("texts", pa.table({"x": pa.array(texts, pa.string())}))
    return dict(db.sql(f"SELECT x, {expression} FROM texts").fetchall())


def _parse_times(
    db: duckdb.DuckDBPyConnection, texts: list[str], reading: ReadOptions
) -> dict[str, int | None]:
    db.register("texts", pa.table({"x": texts}))
    db.execute("""CREATE TABLE times AS SELECT x AS time_text,
        timestamp_us(x, true) AS by_day, timestamp_us(x, false) AS by_month FROM texts""")
    order = "by_day" if day_comes_first(db, "FROM times", reading) else "by_month"
    times = dict(db.sql(f"SELECT time_text, {order} FROM times").fetchall())
    if earliest := min(filter(None, times.values()), default=None):
        refuse_dates_as_numbers(earliest, earliest, reading)
    return times
