"""Files as people save them give the clean file's events, or a message that names the cause."""

import gzip
import io
import json
from datetime import UTC, datetime, timedelta, timezone
from unittest import mock

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from combk.ops.files import delimited, tables
from combk.ops.files.columns import Columns
from combk.ops.files.log.reader import read_log_unchecked
from combk.ops.files.reading import ReadOptions
from combk.ops.files.rejects import Rejects
from combk.ops.files.sources import Source
from combk.ops.files.values import connect
from combk.streams.records.events import REASONS

NOON = 1_772_366_400  # 2026-03-01T12:00:00Z
CLEAN = f"user,item,time,type\n007,a&b,{NOON},click\n7,NA,{NOON + 1},order\nZoë,[X] y,{NOON + 2},click\n"
EVENTS = [
    {"user": "007", "item": "a&b", "time": NOON},
    {"user": "7", "item": "NA", "time": NOON + 1, "type": "order"},
    {"user": "Zoë", "item": "[X] y", "time": NOON + 2},
]
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def file(tmp_path):
    def save(content, name="log"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def read(*paths, **reading):
    with read_log_unchecked(paths, ReadOptions(**reading), 3600) as log:
        events = [json.loads(line) for batch, _ in log.batches() for line in batch.encode()]
        return events, {reason: each.count for reason, each in log.rejects.items()}


def cells(path, **reading):
    """Read a file only as far as text, which is much quicker."""
    rejects, reading = Rejects(), ReadOptions(**reading)
    parts = tables.read_tables(Source("log", path), Columns(reading), reading, rejects)
    return [row for table, _ in parts for row in table.to_pylist()], rejects


def texts(path, **reading):
    rows, rejects = cells(path, **reading)
    return [",".join(row[name] or "" for name in ("user", "item", "time", "type")) for row in rows], rejects


FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n \n"),
    "title": "sep=;\nClicks by user, item and time;;;\n\n" + CLEAN.replace(",", ";"),
    "case and spaces": " User , ITEM ,Time, type\n" + BODY.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "trailing separator": "user,item,time,type\n" + BODY.replace("\n", ",\n"),
    "short rows": "user,item,time,type,note\n" + BODY,
    "two-line note": "note,user,item,time,type\n" + "".join(f'"a,\nb",{row}\n' for row in BODY.splitlines()),
    "utf-16": CLEAN.encode("utf-16"),
    "wrapped header": 'user,item,time,type,"seen\non"\n' + BODY,
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_cells(file, form):
    assert texts(file(FORMS[form])) == (BODY.splitlines(), {})


@pytest.mark.parametrize(
    ("content", "message", "reading"),
    [
        (BODY, "--header", {"header": "user,item,time,type"}),
        (CLEAN.replace("user", "Customer ID"), "--column user=NAME", {"column": {"user": "customer_id"}}),
        (CLEAN.replace(",", "^"), "--separator", {"separator": "^"}),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16", {"encoding": "utf-16-le"}),
    ],
)
def test_the_message_names_the_flag_that_settles_it(file, content, message, reading):
    with pytest.raises(ValueError, match=message):
        texts(file(content))
    assert texts(file(content), **reading) == (BODY.splitlines(), {})


def test_text_in_another_encoding_is_never_mangled(file):
    rows, rejects = texts(file(CLEAN.encode("cp1252")))
    assert rows == BODY.splitlines()[:2]
    assert "--encoding" in rejects["malformed"].detail
    assert texts(file(CLEAN.encode("cp1252")), encoding="cp1252") == (BODY.splitlines(), {})
    assert texts(file(CLEAN), encoding="cp1252") == (BODY.splitlines(), {})  # one of several files


@pytest.mark.parametrize(("separator", "lost"), [("\t", []), (",", [3])])
def test_two_stray_quotes_do_not_swallow_the_rows_between_them(file, separator, lost):
    titles = dict.fromkeys(range(2, 9), "Shop") | {3: '"Big sale', 7: 'Pan 12"'}
    lines = ["user,item,time,title", *(f"u{line},x,1,{title}" for line, title in titles.items())]
    rows, rejects = cells(file("\n".join(lines).replace(",", separator) + "\n"))
    assert [row["user"] for row in rows] == [f"u{line}" for line in titles if line not in lost]
    assert [each.row for each in rejects.values()] == lost


def test_a_row_that_an_unquoted_comma_shifted_is_rejected_though_its_last_cell_is_empty(file):
    rows, rejects = cells(file("user,item,time,amount,note\na,x,1,1,299.00,\nb,x,1,9.50,\n"))
    assert [row["user"] for row in rows] == ["b"]
    assert "6 cells, where the header has 5" in rejects["malformed"].detail


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "u4,sku",
        "user,item,time\n" + "a,x,2026-03-01T12:00:00Z\n" * 3 + "a,x,2026-03-01T12:00",
        '{"user": "a", "item": "x", "time": 1}\n' * 3 + '{"user": "a", "it',
    ],
)
def test_a_last_line_cut_short_is_a_counted_reject(file, content):
    rows, rejects = cells(file(content))
    assert len(rows) == 3
    assert (rejects["malformed"].count, rejects["malformed"].row) == (1, len(content.splitlines()))


def test_a_broken_quote_costs_one_row_and_row_numbers_hold_across_blocks(file, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK", 200)
    lines = ["user,item,time,note", *(f"u{n},x,1,fine" for n in range(2, 300))]
    lines[49], lines[249] = 'u50,x,1,"never closed', 'u250,x,1,"nor this'
    rows, rejects = cells(file("\n".join(lines)))
    assert [(row["user"], row["line"]) for row in rows] == [
        (f"u{n}", n) for n in range(2, 300) if n % 200 != 50
    ]
    assert (rejects["malformed"].count, rejects["malformed"].row) == (2, 50)


def test_folders_globs_and_standard_input(file, tmp_path, monkeypatch):
    header, *rows = CLEAN.splitlines()
    file(f"{header}\n{rows[0]}\n", "part-0")
    file("".join(json.dumps(event) + "\n" for event in EVENTS[1:]), "part-1 [new].jsonl")
    file("Exported nightly", "README.txt")
    assert read(tmp_path) == read(tmp_path / "part-*") == (EVENTS, {})
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    assert read("-") == (EVENTS, {})
    with pytest.raises(FileNotFoundError, match="missing"):
        read(tmp_path / "missing*.csv")


def test_json_may_mix_kinds_of_ids_and_times(file):
    lines = [
        {"User": 2**64 + 1, "item": 9, "time": NOON * 1000, "type": 2, "context": {"page": [1]}},
        {"User": "09", "item": "东京", "time": "2026-03-01T13:00:01+01:00", "behaviour": {"b": 1, "a": None}},
        {"User": {"id": 1}, "item": 9, "time": NOON},
        {"User": 1, "item": 9, "time": NOON, "behaviour": {"b": "long"}},
        [1, 2],
    ]
    events, rejects = read(
        file("".join(json.dumps(line) + "\n" for line in lines)), event_name={"2": "order"}
    )
    assert events == [
        {"user": str(2**64 + 1), "item": "9", "time": NOON, "type": "order"},
        {"user": "09", "item": "东京", "time": NOON + 1, "behaviour": {"b": 1}},
    ]
    assert rejects == {"user": 1, "field": 1, "malformed": 1}


def test_parquet_types(tmp_path):
    time = datetime.fromtimestamp(NOON + 0.25, timezone(timedelta(hours=9)))
    columns = {
        "user": pa.array([2**63 + 1], pa.uint64()),
        "item": [12_345_678_901.0],
        "time": [time],
        "category": pa.array(["toys"]).dictionary_encode(),
        "behaviour": [{"dwell": 1.5, "zoom": None}],
        "amount": [float("nan")],
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "log")
    event = {"user": str(2**63 + 1), "item": "12345678901", "time": NOON + 0.25, "category": "toys"}
    assert read(tmp_path / "log") == ([event | {"behaviour": {"dwell": 1.5}}], {})


def test_behaviours_come_as_json_or_as_columns(file):
    path = file(
        "user,item,time,behaviour,behaviour.zoom,Secs,Main_Pic_Click,id\n"
        'a,x,1,"{""scroll"": 4}",1,"2,5",3,e1\n'
        "a,x,2,,,NA,,NULL\n"
    )
    events, _ = read(path, column={"behaviour.dwell": "Secs"})
    assert events[0]["behaviour"] == {"scroll": 4, "zoom": 1, "dwell": 2.5, "main_pic_click": 3}
    assert events[1] == {"user": "a", "item": "x", "time": 2}


def test_a_mapped_column_is_not_read_twice_and_must_exist(file):
    path = file("id,item,time\n7,x,1\n")
    assert read(path, column={"user": "id"}) == ([{"user": "7", "item": "x", "time": 1}], {})
    with pytest.raises(ValueError, match="--column type=action: the log has no column"):
        read(path, column={"user": "id", "type": "action"})
    with pytest.raises(ValueError, match="put ours first"):
        read(path, column={"CustomerID": "user"})


def test_spellings_of_a_time():
    spellings = [
        *(str(NOON * 10**power) for power in (0, 3, 6, 9)),
        f"{NOON}.0",
        f"{NOON:,}",
        "2026-03-01 12:00",
        "2026-03-01T14:00:00.000+02:00",
        "2026-03-01 07:00:00-0500",
        "2026-03-01 12:00:00 UTC",
        "2026-03-01T04:00-0800",
        "2026-03-01 13:00:00 +0100",
        "2026-03-01 13:00:00 BST",
        "2026-03-01 14:00 CEST",
        "2026-03-01 05:00:00 PDT",
        "2026-03-01 13:00:00 GMT+01:00",
        "2026-03-01 13:00:00 Europe/Berlin",
        "2026-03-01 12:00 PM",
        "2026/3/1 12:00:00",
        "20260301T120000Z",
        "01.03.2026 12:00",
        "1/3/26 12:00 pm",
        "01-03-2026 12:00:00",
        "01-Mar-26 12:00",
        "March 1, 2026, 12:00 PM",
        "Sun, 01 Mar 2026 12:00:00 GMT",
    ]
    wrong = ["infinity", "epoch", "nan", "2026-02-30", "2026-03-01 12:00:00 Mars/Base", "12:00", "1e400"]
    wrong += ["2026-03-01 12:00:00 IST", "2026-03-01 12:00:00 CST"]
    with connect(ReadOptions()) as db:
        query = "SELECT x, in_range(timestamp_us(x, true)) / 1e6 FROM unnest(?) t(x)"
        found = dict(db.execute(query, [spellings + wrong]).fetchall())
    assert found == dict.fromkeys(spellings, NOON) | dict.fromkeys(wrong)


@pytest.mark.parametrize(("decimal", "ambiguous"), [(None, None), ("point", 1234), ("comma", 1.234)])
def test_spellings_of_a_number(decimal, ambiguous):
    expected = {"1234.5": 1234.5, "1,234": ambiguous, "inf": None, "1e31": None, "1.2.3": None}
    if not decimal:
        expected |= dict.fromkeys(["1234,5", "1.234,50 €", "$1,234.50", "1 234,5", "1'234.5"], 1234.5)
    with connect(ReadOptions(decimal=decimal)) as db:
        assert (
            dict(db.execute("SELECT x, number(x) FROM unnest(?) t(x)", [list(expected)]).fetchall())
            == expected
        )


@pytest.mark.parametrize(
    ("times", "flag", "month"),
    [
        (["02/03/2026", "13/03/2026"], None, 3),
        (["02/03/2026", "02/13/2026"], None, 2),
        (["02/03/2026"], "month-first", 2),
        (["02/03/2026", "13/03/2026", "03/13/2026"], "day-first", 3),
        (["20260302"], "%Y%m%d", 3),
        (["46083.5"], "excel", 3),
    ],
)
def test_ambiguous_times_are_settled_by_the_log_or_by_a_flag(file, times, flag, month):
    path = file("user,item,time\n" + "".join(f"a,x,{time}\n" for time in times))
    if flag:
        with pytest.raises(ValueError, match=f"--time-format {flag}"):
            read(path)
    first = datetime.fromtimestamp(read(path, time_format=flag)[0][0]["time"], UTC)
    assert (first.month, first.day) == (month, 5 - month)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: CLEAN + "x" * 3 * tables.MAX_LINE, "a line is longer than the limit"),
        (lambda: "user,item,time" + ",x" * 5000, "the limit is 4,096"),
        (lambda: "user,item,time" + "".join(f",behaviour.{n}" for n in range(65)), "the limit is 64"),
        (lambda: "user,item,time,Time\n", "two columns are named 'time'"),
        (lambda: json.dumps(EVENTS), "JSON array"),
        (lambda: b"PK\x03\x04", "save it as CSV"),
        (lambda: FORMS["gzip"][:-20], "cannot read log"),
        (lambda: b"PAR1 and no more", "cannot read log"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_name(file, content, message):
    with pytest.raises(ValueError, match=message):
        cells(file(content()))


def test_json_past_the_limits_is_rejected_by_row(file):
    start = '{"user": "a", "item": "x", "time": 1, "other": '
    lines = [start + "0}", start + "[" * 30_000 + "]" * 30_000 + "}", start + f'"{"x" * 70_000}"}}']
    rows, rejects = cells(file("\n".join(lines)))
    assert (len(rows), set(rejects)) == (1, {"nested", "oversized"})


PIECES = st.sampled_from(
    [b",", b";", b'"', b"\n", b"\r", b"{", b"}", b"1", b"a,x,1\n", b"\0", b"\xff", b"'="]
)
STARTS = st.sampled_from([b"", b"user,item,time\n", b'{"user":1,"item":1,"time":1}\n', b"\x1f\x8b", b"PAR1"])


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(STARTS, st.lists(PIECES | st.binary(max_size=6), max_size=30))
def test_any_bytes_give_rows_or_named_rejections(tmp_path_factory, start, pieces):
    path = tmp_path_factory.getbasetemp() / "any"
    path.write_bytes(start + b"".join(pieces))
    try:
        rows, rejects = cells(path)
    except ValueError as error:
        refusal = str(error)
    else:
        refusal = None
        assert set(rejects) <= set(REASONS)
        assert len(rows) + rejects.total <= len(path.read_bytes().splitlines())
    assert refusal is None or refusal.startswith("cannot read log: ")


CELLS = st.sampled_from(["a", "", " b ", '"c,d"', '"e""f"', '"g\nh"', '"i"j', 'k"l', '"m', ' "n"', "é"])


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.lists(CELLS, min_size=3, max_size=3).map(",".join), max_size=3), st.booleans())
def test_arrow_reads_a_block_as_the_standard_library_does(tmp_path_factory, lines, terminated):
    path = tmp_path_factory.getbasetemp() / "block"
    path.write_text("\n".join(["user,time,item", *lines]) + "\n" * terminated)
    with mock.patch.object(delimited, "_parse_with_arrow", return_value=None):
        expected = cells(path)
    assert cells(path) == expected


VALUES = st.one_of(
    st.none(),
    st.integers(),
    st.floats(),
    st.text(max_size=8),
    st.text("0123456789-/.:,+TZ e", max_size=20).map("2026-03-01".__add__),
    st.sampled_from([NOON, "click", "order", "null", {"a": 1}, {"a": []}, [], True]),
)
FIELDS = ("user", "item", "time", "type", "id", "category", "behaviour", "amount", 'behaviour.it\'s "x"')


@settings(derandomize=True, deadline=None, max_examples=8, database=None)
@given(st.lists(st.tuples(st.sampled_from(FIELDS), VALUES), min_size=150, max_size=150))
def test_each_row_is_an_event_or_a_named_rejection(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "rows"
    records = [EVENTS[0], *(EVENTS[0] | {name: value} for name, value in changes)]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    events, rejects = read(path, time_format="day-first")
    assert len(events) + sum(rejects.values()) == len(records)
    assert set(rejects) <= {*REASONS, "stray"}
