"""DuckDB macros that parse numbers and times in their common written formats."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import duckdb

from ...streams.records.events import MAX_NUMBER
from ...streams.records.times import MAX_TIME, MILLISECONDS
from .reading import ReadOptions

MEMORY = "900MB"  # beyond it, DuckDB spills to disk
ABSENT = ("na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", "<na>", "nat")  # in lower case
NUMBER_HELP = "is not a number; if it is ambiguous, give --decimal point or --decimal comma"
TIME_HELP = (
    "is not a time from 1970 on; if it is spelled in another way, give --time-format, "
    "and write a zone such as CST or IST, which several places use, as an offset"
)

_TIMES_OF_DAY = (" %H:%M:%S", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", " %I:%M:%S.%f %p")
_ZONED = (" %H:%M:%S %z", " %H:%M:%S%z", " %H:%M%z", " %H:%M:%S.%f %z", " %H:%M:%S.%f%z")
_DAYS = ("%d %b %y", "%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%a %d %b %Y", "%A %B %d %Y")
_COMPACT = ("%Y%m%d %H%M%S", "%Y%m%d", "%Y%m%d%H%M%S", "%a %b %d %H:%M:%S %Y")
# DuckDB takes an abbreviation for a place, so that BST is Bangladesh and PST has summer time.
_ABBREVIATIONS = {
    "+00": "UTC UT GMT WET", "+01": "BST CET MEZ WEST WAT", "+02": "CEST MESZ EET SAST CAT",
    "+03": "EEST MSK EAT IDT", "+05": "PKT", "+07": "WIB", "+08": "HKT SGT AWST", "+09": "JST KST",
    "+09:30": "ACST", "+10": "AEST", "+10:30": "ACDT", "+11": "AEDT", "+12": "NZST", "+13": "NZDT",
    "-03": "ADT BRT", "-04": "EDT", "-05": "EST CDT", "-06": "MDT", "-07": "MST PDT", "-08": "PST AKDT",
    "-09": "AKST", "-10": "HST",
}  # fmt: skip
_EXCEL_EPOCH = 25_569  # 1970-01-01 as a spreadsheet's day number
# Spans of epoch seconds that dates written as numbers fall in, with the --time-format that reads them.
_DATES_AS_NUMBERS = (
    (36_526, 73_051, "excel"),
    (19_700_101, 21_001_231, "%Y%m%d"),
    (197_001_010, 210_012_313, "%Y%m%d%H%M"),
    (19_700_101_000, 21_001_231_236, "%Y%m%d%H%M%S"),
)


@contextmanager
def connect(reading: ReadOptions) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a scratch database with these macros, each of which takes a cell's text.

    - `absent(x)`: whether it means no value, as `NA` does.
    - `clean_id(x)`: 101 for a data frame's 101.0.
    - `number(x)`: its number, or null. `flag(x)`: whether that is positive.
    - `timestamp_us(x, day_first)`: its epoch microseconds, or null. `in_range(t)` nulls those out of range.
    - `numeric_date(x)`: whether it starts like 01/02/2026, where the day or the month may come first.
    """
    with TemporaryDirectory(prefix="combk-") as spill:
        config: dict[str, str | bool | int | float | list[str]] = {
            "memory_limit": MEMORY,
            "temp_directory": spill,
            "autoinstall_known_extensions": False,
        }
        with duckdb.connect(config=config) as db:
            # Each thread needs its own buffers for a sort.
            threads = db.sql("SELECT least(current_setting('threads'), 4)").fetchall()[0][0]
            db.execute(f"SET threads = {threads}; SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            db.execute(_number_macros(reading.decimal) + _time_macros(reading.time_format))
            try:
                db.execute("SELECT timestamp_us('', true)").fetchall()
            except duckdb.Error as error:
                raise ValueError(f"--time-format {reading.time_format}: {error}") from None
            try:
                yield db
            except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
                raise OSError(f"no room to sort in {spill}: set TMPDIR to a larger disk ({error})") from error


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def day_comes_first(db: duckdb.DuckDBPyConnection, query: str, reading: ReadOptions) -> bool:
    """Infer the order in dates such as 01/02/2026. The query gives `time_text`, `by_day`, `by_month`."""
    if reading.time_format:
        return reading.time_format != "month-first"
    [(example, only_day, only_month)] = db.execute(f"""
        SELECT min(time_text) FILTER (by_day != by_month),
            min(time_text) FILTER (by_day NOTNULL AND by_month ISNULL),
            min(time_text) FILTER (by_day ISNULL AND by_month NOTNULL)
        FROM ({query})""").fetchall()
    if only_day and only_month:
        problem = f"the times {only_day!r} and {only_month!r} disagree on whether the day comes first"
    elif example and not (only_day or only_month):
        problem = f"the time {example!r} is ambiguous, and no other settles it"
    else:
        return not only_month
    raise ValueError(f"{problem}: give --time-format day-first or --time-format month-first")


def refuse_dates_as_numbers(first: int, last: int, reading: ReadOptions) -> None:
    """Raise if the times from `first` to `last` microseconds look like dates such as 20260301."""
    for low, high, time_format in () if reading.time_format else _DATES_AS_NUMBERS:
        if low <= first / 1e6 and last / 1e6 <= high:
            raise ValueError(
                "the times are ambiguous, since they look like dates written as numbers: "
                f"give --time-format {time_format}, or --time-format epoch"
            )


def _number_macros(decimal: str | None) -> str:
    point = r"[+-]?(\d+|\d{1,3}(,\d{2,3})*,\d{3})(\.\d*)?"
    comma = r"[+-]?(\d+|\d{1,3}(\.\d{3})+)(,\d*)?([eE][+-]?\d+)?"
    as_point = f"CASE WHEN regexp_full_match(x, '{point}') THEN try_cast(replace(x, ',', '') AS DOUBLE) END"
    as_comma = f"""CASE WHEN regexp_full_match(x, '{comma}')
        THEN try_cast(replace(replace(x, '.', ''), ',', '.') AS DOUBLE) END"""
    plain = "try_cast(x AS DOUBLE)"
    formatted = {
        "point": f"coalesce({plain}, {as_point})",
        "comma": f"coalesce({as_comma}, {plain})",
        None: rf"""CASE WHEN NOT regexp_full_match(x, '[+-]?[1-9]\d{{0,2}},\d{{3}}')
            THEN coalesce({plain}, {as_comma}, {as_point}) END""",
    }[decimal]
    return rf"""
        CREATE MACRO absent(x) AS x IS NULL OR lower(x) IN ({", ".join(map(literal, ABSENT))});
        CREATE MACRO clean_id(x) AS CASE WHEN suffix(x, '0') AND contains(x, '.')
            THEN regexp_replace(x, '^(\d+)\.00?$', '\1') ELSE x END;
        CREATE MACRO formatted_number(x) AS {formatted};
        CREATE MACRO bounded(x) AS CASE WHEN abs(x) <= {MAX_NUMBER} THEN x END;
        CREATE MACRO number(x) AS bounded(CASE
            WHEN x IS NULL THEN NULL
            WHEN {decimal != "comma"!s} AND {plain} IS NOT NULL THEN {plain}
            WHEN lower(x) IN ('true', 'yes') THEN 1
            WHEN lower(x) IN ('false', 'no') THEN 0
            ELSE formatted_number(
                replace(regexp_replace(x, '[\p{{Sc}}\p{{Zs}}''’]', '', 'g'), '−', '-')) END);
        CREATE MACRO flag(x) AS number(x) > 0;
    """  # noqa: RUF001


def _time_macros(time_format: str | None) -> str:
    from_number = f"""CASE WHEN n < {MILLISECONDS} THEN n * 1e6 WHEN n < {MILLISECONDS * 1e3} THEN n * 1e3
        WHEN n < {MILLISECONDS * 1e6} THEN n ELSE n / 1e3 END"""
    if time_format == "excel":
        from_number = f"round((n - {_EXCEL_EPOCH}) * 86400e3) * 1e3"
    parsed = rf"""CASE
        WHEN iso_date(x) THEN coalesce(iso(x), from_patterns(x))
        WHEN try_cast(x AS DOUBLE) IS NOT NULL THEN from_number(try_cast(x AS DOUBLE))
        WHEN numeric_date(x) OR regexp_matches(x, '^\d\d?\.\d\d?\.\d') THEN CASE
            WHEN day_first OR ({time_format != "month-first"} AND NOT numeric_date(x))
            THEN {_strptime_sql(("%d %m %y", "%d %m %Y"))}
            ELSE {_strptime_sql(("%m %d %y", "%m %d %Y"))} END
        ELSE coalesce(from_number(number(x)), from_patterns(x)) END"""
    if time_format and "%" in time_format:
        pattern = f"epoch_us(try_strptime(x, {literal(time_format)}))"
        parsed = f"coalesce({pattern}, CASE WHEN iso_date(x) THEN iso(x) END)"
    offsets = {name: offset for offset, names in _ABBREVIATIONS.items() for name in names.split()}
    return rf"""
        CREATE MACRO with_offset(x) AS CASE WHEN regexp_matches(x, '\d *[A-Za-z]{{2,5}}$')
            THEN regexp_replace(x, ' *[A-Za-z]+$', '')
                || (MAP {offsets})[upper(regexp_extract(x, '[A-Za-z]+$'))]
            ELSE regexp_replace(x, '(:\d\d) *(?:UTC|GMT)?([+-]\d)', '\1\2') END;
        CREATE MACRO with_seconds(x) AS regexp_replace(x, '([T ]\d\d:\d\d)([+Z-])', '\1:00\2');
        CREATE MACRO iso_date(x) AS regexp_matches(x, '^\d{{4}}-\d\d-\d\d') AND upper(x[-1]) != 'M';
        CREATE MACRO iso(x) AS CASE WHEN regexp_full_match(x, '[\d-]+([T ][\d:.]+Z?)?')
            THEN epoch_us(try_cast(x AS TIMESTAMP))
            ELSE epoch_us(try_cast(with_seconds(with_offset(x)) AS TIMESTAMPTZ)) END;
        CREATE MACRO numeric_date(x) AS regexp_matches(x, '^\d\d?[/-]\d\d?[/-]\d');
        CREATE MACRO from_number(n) AS try_cast({from_number} AS BIGINT);
        CREATE MACRO date_with_spaces(x) AS
            regexp_replace(upper(x), '^(\w+)[-/.](\w+)[-/.](\d+)', '\1 \2 \3');
        CREATE MACRO single_spaced(x) AS
            regexp_replace(date_with_spaces(x), '(\d)T|[,\p{{Zs}}]+', '\1 ', 'g');
        CREATE MACRO normalised(x) AS regexp_replace(single_spaced(x), ' ?(Z|UTC|GMT)$', '');
        CREATE MACRO from_patterns(x) AS
            CASE WHEN regexp_matches(x, '\d') THEN {_strptime_sql(_DAYS, _COMPACT)} END;
        CREATE MACRO in_range(t) AS CASE WHEN t BETWEEN 0 AND {int(MAX_TIME) * 10**6} THEN t END;
        CREATE MACRO timestamp_us(x, day_first) AS {parsed};
    """


def _strptime_sql(days: tuple[str, ...], whole: tuple[str, ...] = ()) -> str:
    """Write SQL that tries each date pattern with each time-of-day pattern, then the `whole` patterns."""
    # In one list with zoned patterns, the others too would turn 30 February into March.
    plain, zoned = ([day + time for day in days for time in times] for times in (_TIMES_OF_DAY, _ZONED))
    return rf"""CASE WHEN regexp_matches(x, ':.*[+-]\d') THEN epoch_us(try_strptime(normalised(x), {zoned}))
        ELSE epoch_us(try_strptime(normalised(x), {[*plain, *whole]})) END"""
