"""Logs as shops export them: what is read, what is left out, and what the account says."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from combk.ops.files.log.reader import read_log, read_log_unchecked
from combk.ops.files.reading import ReadOptions
from combk.streams.records.decoding import decode, type_codes
from tests.support import trackers

NOON = 1_772_366_400


def read(path, **options):
    """Return each event without its time, and the account."""
    with read_log_unchecked([path], ReadOptions(**options), 3600) as log:
        events = [json.loads(line) for events, _ in log.batches() for line in events.encode()]
    return [{name: each[name] for name in each if name != "time"} for each in events], log.account


@pytest.fixture
def table(tmp_path):
    def save(header, *rows):
        lines = [f"time,{header}", *(f"{NOON},{row}" for row in rows)]
        (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
        return tmp_path / "log.csv"

    return save


def test_words_for_no_value_are_no_ids_and_whole_numbers_lose_their_point(table):
    missing = ["NULL,a,", "\\N,a,", "undefined,a,", "u,(not set),", "u,#N/A,", "1.23457E+11,a,", "u,#REF!,"]
    events, account = read(table("user,item,id", *missing, "Nan,7.10,(not set)", "NA,101.0,5.0", "3.0,007,"))
    assert events == [
        {"user": "3", "item": "007"},
        {"user": "NA", "item": "101", "id": "5"},
        {"user": "Nan", "item": "7.10"},
    ]
    assert {reason: each.count for reason, each in account.rejects.items()} == {"user": 4, "item": 3}
    assert [each[:25] for each in account.warnings] == ["1 events have the user NA"]

    records = [
        {"user": "null", "item": "a"},
        {"user": "u", "item": "(not set)"},
        {"user": "u", "items": ["NULL"]},
    ]
    records.append({"user": "null", "type": "forget"})
    decoded = decode(trackers.encoded(each | {"time": NOON} for each in records), type_codes({}))
    assert ([each.reason for each in decoded.rejects], len(decoded.events)) == (["user", "item", "item"], 1)


def test_an_orders_lines_share_its_id(table):
    rows = ["o1,a,2,3", "o1,b,1,5", "o1,a,1,0", "o1,b,1,5", "o2,a,-1,3"]
    path = table("user,type,id,item,Qty,Price", *(f"u,order,{row}" for row in rows))
    events, account = read(path, column={"quantity": "Qty", "unit_price": "Price"})
    found = [tuple(each[name] for name in ("type", "item", "quantity", "amount")) for each in events]
    assert found == [("order", "a", 3, 6), ("order", "b", 1, 5), ("order", "b", 1, 5), ("refund", "a", 1, 3)]
    assert account.repeats == 1
    assert "Repeats        1 events have the id, type and item of another, and count once" in account.lines()


def test_other_types_are_left_out_where_they_have_no_item_or_on_request(table):
    path = table(
        "user,action,item", "u,page_view,", "u,Buy,a", "u,sort,price", "u,filter,wifi", "u,filter,pool"
    )
    options = {"column": {"type": "action"}, "event_name": {"buy": "order", "fliter": "ignore"}}
    with pytest.raises(ValueError, match=r"unknown types: 2 filter, 1 sort\..*'\*=ignore'") as refusal:
        read_log([path], ReadOptions(**options), 3600).__enter__()
    assert "fliter=ignore: the log has no such type (the nearest is 'filter')" in str(refusal.value)
    events, account = read(path, **options | {"event_name": {"buy": "order", "*": "ignore"}})
    assert (len(events), account.rejects, account.warnings) == (1, {}, [])
    assert account.skipped == {"filter": 2, "page_view": 1, "sort": 1}


def test_each_row_takes_the_first_column_that_has_a_value(table):
    path = table("member,cookie,product", "ann,c1,a", ",c2,a", "NULL,c3,a")
    events, account = read(path, column={"user": "member|cookie", "item": "SKU|product"})
    assert [each["user"] for each in events] == ["ann", "c2", "c3"]
    assert (account.columns["user"], account.columns["item"], account.warnings) == (
        "member|cookie",
        "product",
        [],
    )


def test_a_column_that_matches_nothing_is_named_with_the_nearest(table, tmp_path):
    path = table("user,item,CustomerID,Total", "u,a,7,1")
    with pytest.raises(ValueError, match=r"amount=Totl: the log has no column.*nearest is 'Total'"):
        read(path, column={"amount": "Totl"})
    [warning] = read(path, column={"user": "CustomrID"})[1].warnings
    assert warning.endswith("(the nearest is 'CustomerID')")
    with pytest.raises(ValueError, match=r"no column is named 'prodct' \(the nearest is 'product'\)"):
        read(table("user,product", "u,a"), column={"item": "prodct"})
    path = trackers.save(
        tmp_path / "log", trackers.encoded([{"user": "u", "time": NOON, "cart": [{"sku": "a"}]}])
    )
    with pytest.raises(ValueError, match=r"item=cart.skus: the log has no .*nearest is 'cart.sku'"):
        read_log([path], ReadOptions(column={"item": "cart.skus"}), 3600).__enter__()


def test_a_nested_log_reads_alike_in_every_kind_of_file(tmp_path):
    records = [trackers.ga4(action) for action in trackers.visits(40, users=4, items=20)]
    keys = list(dict.fromkeys(key for record in records for key in record))
    rows = [{key: record.get(key) for key in keys} for record in records]
    text = trackers.save(tmp_path / "log.jsonl", trackers.encoded(records)).read_text()
    (tmp_path / "marked.jsonl").write_text(text.replace("\n", "\r\n\r\n"), "utf-8-sig")
    (tmp_path / "wide.jsonl").write_text(text, "utf-16")
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")
    with (tmp_path / "log.csv").open("w", newline="") as file:
        cells = ([json.dumps(v) if isinstance(v, list | dict) else v for v in row.values()] for row in rows)
        csv.writer(file).writerows([keys, *cells])
    expected, _ = read(tmp_path / "log.jsonl")
    assert len(expected) > 400
    for name in ("marked.jsonl", "wide.jsonl", "log.parquet", "log.csv"):
        assert read(tmp_path / name)[0] == expected, name


def test_a_flattened_export_keeps_its_dots_and_its_local_spellings(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("Type;Who;Cookie;When;cart.sku;cart.price\norder;;c1;01.03.2026 12:00;101.0;1.234,50\n")
    column = {
        "user": "who",
        "anonymous": "cookie",
        "time": "when",
        "item": "cart.sku",
        "amount": "cart.price",
    }
    assert read(path, column=column)[0] == [{"user": "c1", "item": "101", "type": "order", "amount": 1234.5}]
    path.write_text(path.read_text().replace("01.03.", "01/03/"))
    assert "give --time-format" in read(path, column=column)[1].rejects["time"].detail


def test_a_file_of_several_kinds_of_record_is_recognised(tmp_path):
    common = {"timestamp": str(NOON * 1000), "user": "u"}
    records = [
        {"event": "item", "id": "1", "timestamp": common["timestamp"], "item": "a", "fields": []},
        common | {"event": "ranking", "id": "2", "items": [{"id": "b"}, {"id": "a"}]},
        common | {"event": "interaction", "id": "3", "ranking": "2", "type": "click", "item": "a"},
    ]
    events, account = read(trackers.save(tmp_path / "log", trackers.encoded(records)))
    found = [(each.get("type"), each["item"], each.get("position")) for each in events]
    assert found == [("impression", "a", 2), ("impression", "b", 1), (None, "a", None)]
    assert (account.format, account.skipped, account.rejects) == ("metarank", {"item": 1}, {})


def test_a_visit_that_may_count_twice_is_named(tmp_path):
    click = trackers.ga4(trackers.visits(1, users=1, items=4, shown=0)[0])
    path = trackers.save(tmp_path / "log", trackers.encoded([click, click | {"event_name": "view_item"}]))
    assert read(path)[1].warnings[0].startswith("select_item and view_item are both clicks")
    events, account = read(path, event_name={"select_item": "ignore"})
    assert (len(events), account.warnings) == (1, [])
