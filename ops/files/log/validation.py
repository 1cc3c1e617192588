"""Validates rows of text in SQL, by the rules that `Event` declares for records from Kafka."""

from collections import Counter
from collections.abc import Iterable, Mapping

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from ....streams.records.decoding import ANY_OTHER
from ....streams.records.events import (
    FIELDS,
    FORGET,
    IDENTIFY,
    IGNORE,
    IMPRESSION,
    ITEMLESS,
    MAX_POSITION,
    NO_ID,
    NO_PREVIOUS,
    NO_UNITS,
    NO_VALUE,
    NUMBER_FIELDS,
    POSITION_HELP,
    REFUND,
    SALES,
    TYPE_HELP,
    Behaviour,
    reason_for,
)
from ..columns import BEHAVIOUR, EVENT_FIELDS, REQUIRED_COLUMNS
from ..reading import ReadOptions
from ..values import NUMBER_HELP, identifier, literal
from .lists import expand

_SQL_TYPES = {"text": "VARCHAR", "number": "DOUBLE", "type": "UTINYINT", "behaviour": "VARCHAR"}
# The columns of the staging table. A time is parsed both day first and month first, until the whole log
# shows which is right. `error` is null in a valid row. `from_zero` marks one that had a position of 0,
# and `link` an `identify` from a tracker, which repeats it on every record.
STAGED = f"""file INTEGER, line BIGINT,
    {", ".join(f"{identifier(each.name)} {_SQL_TYPES[each.kind]}" for each in FIELDS if each.name != "time")},
    by_day BIGINT, by_month BIGINT, time_text VARCHAR, name VARCHAR, price DOUBLE, skipped VARCHAR,
    from_zero BOOLEAN, link BOOLEAN, error VARCHAR"""
# The rules that depend on an event's type, over the staging table: those of `decoding.completed`.
COMPLETED = f"""
    WITH faulted AS (
        SELECT *, rowid AS staged_at, CASE
            WHEN item = '' AND type NOT IN {ITEMLESS} AND (type != {REFUND} OR id IS NULL)
                THEN 'item `item` is missing'
            WHEN type = {IDENTIFY} AND previous IS NULL THEN {literal(f"user {NO_PREVIOUS}")}
            WHEN type IN {SALES} AND quantity = 0 THEN {literal(f"field {NO_UNITS}")} END AS fault,
            type = {REFUND} OR type IN {SALES} AND coalesce(quantity < 0, false) AS refunded
        FROM staged)
    SELECT * EXCLUDE (fault, refunded) REPLACE (
        coalesce(error, fault) AS error,
        coalesce(skipped, CASE WHEN type = {IDENTIFY} AND previous = "user" THEN 'identify' END) AS skipped,
        if(refunded, {REFUND}, type)::UTINYINT AS type,
        if(type = {IDENTIFY}, '', item) AS item,
        if(refunded, abs(amount), amount) AS amount,
        CASE WHEN type IN {SALES} AND item != '' THEN abs(quantity) END AS quantity,
        CASE WHEN type = {IDENTIFY} THEN previous END AS previous,
        nullif(position, 0) AS position,
        coalesce(from_zero OR position = 0, false) AS from_zero)
    FROM faulted"""
_NO_VALUE = f"({', '.join(map(literal, sorted(NO_VALUE)))})"
_LIST_BYTES = 2**21  # of lists to expand at once: their rows take some fifty times as much

_decode_behaviour = msgspec.json.Decoder(Behaviour | None, strict=False).decode
_encode = msgspec.json.Encoder(order="sorted").encode


def stage(
    db: duckdb.DuckDBPyConnection, cells: pa.Table, reading: ReadOptions, codes: Mapping[str, int]
) -> Counter[str]:
    """Apply the layout to the cells, validate them, and add them to the table `staged`. Count each type."""
    layout, theirs = reading.layout, reading.column.get("type", "type") != "type"
    db.register("cells", _with_columns(_with_fallbacks(cells), [*REQUIRED_COLUMNS, *layout.needs]))
    rows = db.sql(layout.events).to_arrow_table()
    rows = _with_columns(rows, {*EVENT_FIELDS, "name", "price", "unit_price", "skipped"})
    types = Counter({each["values"]: each["counts"] for each in pc.value_counts(rows["type"]).to_pylist()})
    behaviours, errors = _read_behaviours(rows["behaviour"])
    rows = rows.append_column("from_json", behaviours).append_column("json_error", errors)
    flat = sorted(name for name in rows.column_names if name.startswith(BEHAVIOUR))
    listed = pc.and_(pc.is_null(rows["item"]), pc.is_valid(rows["items"]))
    if pc.any(listed).as_py():
        db.register("rows", rows.filter(listed))
        _stage_lists(db, _query(flat, codes, theirs=theirs, listed=True))
        rows = rows.filter(pc.invert(listed))
    db.register("rows", rows)
    db.execute(
        f"INSERT INTO staged BY NAME SELECT * EXCLUDE items FROM ({_query(flat, codes, theirs=theirs)})"
    )
    db.unregister("cells")
    db.unregister("rows")
    return types


def error_sql(name: str, value: str, problem: str) -> str:
    """Write SQL for the `error` of a field's value: the reject reason, a space, and the message."""
    before, after = f'{reason_for(name)} `{name}` "', f'" {problem}'
    return f"{literal(before)} || left({value}, 80) || {literal(after)}"


def _stage_lists(db: duckdb.DuckDBPyConnection, query: str) -> None:
    db.execute(
        f"CREATE OR REPLACE TABLE listed ({STAGED}, items VARCHAR); INSERT INTO listed BY NAME {query}"
    )
    db.execute(f"INSERT INTO staged SELECT * EXCLUDE items FROM listed WHERE type IN {ITEMLESS}")
    rows = db.sql(f"FROM listed WHERE type IS NULL OR type NOT IN {ITEMLESS}").to_arrow_table()
    step = max(1, len(rows) * _LIST_BYTES // max(rows["items"].nbytes, 1))
    for start in range(0, len(rows), step):
        db.from_arrow(expand(rows[start : start + step], canonical)).insert_into("staged")
    db.execute("DROP TABLE listed")


def _with_fallbacks(cells: pa.Table) -> pa.Table:
    """Fill each field's gaps from its columns `field|1`, `field|2` and so on."""
    for fallback in sorted(name for name in cells.column_names if "|" in name):
        name = fallback.rpartition("|")[0]
        gaps = pc.or_(pc.is_null(cells[name]), pc.is_in(cells[name], pa.array(NO_VALUE)))
        filled = pc.if_else(gaps, cells[fallback], cells[name])
        cells = cells.drop_columns([name, fallback]).append_column(name, filled)
    return cells


def _with_columns(table: pa.Table, names: Iterable[str]) -> pa.Table:
    for name in set(names).difference(table.column_names):
        table = table.append_column(name, pa.nulls(len(table), pa.string()))
    return table


def _query(behaviours: list[str], codes: Mapping[str, int], *, theirs: bool, listed: bool = False) -> str:
    """`theirs` says that the types are a shop's own, among which one without an item is not for us."""
    kinds = " ".join(f"WHEN {literal(name)} THEN {code}" for name, code in codes.items())
    itemless = f"coalesce(item, '') IN {_NO_VALUE} AND type NOTNULL" if theirs and not listed else "false"
    kinds += f" ELSE {codes.get(ANY_OTHER, f'if({itemless}, {IGNORE}, NULL)')}"
    numbers = {name: f"number{at}" for at, name in enumerate([*NUMBER_FIELDS, "unit_price", *behaviours])}
    parsed = ", ".join(f"number({identifier(name)}) AS {alias}" for name, alias in numbers.items())
    keys = {name: _encode(name.removeprefix(BEHAVIOUR)).decode() + ":" for name in behaviours}
    pairs = ", ".join(f"{literal(key)} || {numbers[name]}" for name, key in keys.items()) or "NULL"
    worth = "NULL" if listed else f"bounded({numbers['unit_price']} * coalesce({numbers['quantity']}, 1))"
    values = {name: numbers.get(name, identifier(name)) for name in EVENT_FIELDS if name != "time"} | {
        "item": "coalesce(item, '')",
        "type": "kind",
        "amount": f"coalesce({numbers['amount']}, CASE WHEN kind IN {SALES} THEN {worth} END)",
        **{name: f"CASE WHEN {_has_value(name)} THEN {name} END" for name in ("id", "request", "shelf")},
        **{name: f"CASE WHEN {name} NOT IN {_NO_VALUE} THEN {name} END" for name in ("previous", "category")},
        "behaviour": """CASE WHEN from_json IS NULL OR flat IS NULL THEN coalesce(from_json, flat)
            ELSE json_merge_patch(from_json, flat)::VARCHAR END""",
    }
    served = "type = 'impression' AND source = 'served'" if listed else "false"  # as `lists.is_served`
    return f"""
        WITH typed AS (
            SELECT *, timestamp_us(time, true) AS first, numeric_date(time) AS ambiguous, {parsed},
                CASE WHEN {served} THEN {IMPRESSION}
                    ELSE CASE lower(trim(coalesce(type, 'click'))) {kinds} END END AS kind
            FROM rows),
        joined AS (SELECT *, nullif('{{' || concat_ws(',', {pairs}) || '}}', '{{}}') AS flat FROM typed)
        SELECT file, line, {", ".join(f"{value} AS {identifier(name)}" for name, value in values.items())},
            name, number(price) AS price,
            coalesce(skipped, if(kind = {IGNORE}, left(coalesce(type, 'click'), 80), NULL)) AS skipped,
            in_range(first) AS by_day,
            in_range(CASE WHEN ambiguous THEN timestamp_us(time, false) ELSE first END) AS by_month,
            CASE WHEN ambiguous OR by_day IS NULL THEN left(time, 80) END AS time_text,
            {_first_error(numbers)} AS error
        FROM joined"""


def _has_value(cell: str) -> str:
    return f"NOT absent({cell}) AND {cell} NOT IN {_NO_VALUE}"


def _first_error(numbers: Mapping[str, str]) -> str:
    """`numbers` gives the alias of each number column's parsed value."""
    checks = {}
    for name in ("user", "time"):
        checks[f"{identifier(name)} IS NULL"] = f"'{name} `{name}` is missing'"
    checks["kind IS NULL"] = error_sql("type", "type", f"is unknown: {TYPE_HELP}")
    checks[f'"user" IN {_NO_VALUE} AND kind != {FORGET}'] = error_sql("user", '"user"', NO_ID)
    checks[f"item IN {_NO_VALUE} AND kind NOT IN {ITEMLESS}"] = error_sql("item", "item", NO_ID)
    checks["json_error IS NOT NULL AND NOT absent(behaviour)"] = "'field `behaviour`: ' || json_error"
    for field in FIELDS:
        if limit := field.max_length:
            cell, too_long = identifier(field.name), f"is longer than the limit of {limit} characters"
            checks[f"length({cell}) > {limit}"] = error_sql(field.name, cell, too_long)
    cell, place = identifier("position"), numbers["position"]
    whole = f"{place} BETWEEN 0 AND {MAX_POSITION} AND {place} % 1 = 0 AND regexp_matches({cell}, '[0-9]')"
    checks[f"{_has_value(cell)} AND NOT coalesce({whole}, false)"] = error_sql(
        "position", cell, f"{POSITION_HELP}: if the column means something else, give --column position="
    )
    for name, alias in numbers.items():
        cell = identifier(name)
        checks[f"{alias} IS NULL AND {_has_value(cell)}"] = error_sql(name, cell, NUMBER_HELP)
    return f"CASE {' '.join(f'WHEN {test} THEN {error}' for test, error in checks.items())} END"


def _read_behaviours(texts: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """Validate JSON behaviours with msgspec. Return their canonical JSON, and their errors."""
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), pa.string()), pa.nulls(len(texts), pa.string())
    read = texts.to_pylist()
    errors: list[str | None] = [None] * len(read)
    for place, text in enumerate(read):
        try:
            values = text and _decode_behaviour(text)
        except msgspec.DecodeError as error:
            values, errors[place] = None, str(error)
        if values and "null" in text.lower():
            values = {name: value for name, value in values.items() if value is not None}
        read[place] = _encode(values) if values else None
    return pa.array(read, pa.string()), pa.array(errors, pa.string())


def canonical(behaviour: Behaviour) -> bytes | None:
    values = {name: value for name, value in behaviour.items() if value is not None}
    return _encode(values) if values else None
