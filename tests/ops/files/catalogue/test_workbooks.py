"""A workbook gives the items that its sheet shows."""

import io
import zipfile
from datetime import UTC, date, datetime

import pytest

from combk.ops.files import workbooks
from combk.ops.files.log.reader import read_log
from combk.ops.files.reading import ReadOptions

MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
HEADER = ["SKU", "Name", "Price", "Units\navailable", "End date"]
ROWS = [[4006381333931, "Mug", 1.299, 0, date(2026, 3, 20)], ["007", "Kite", 0.1 + 0.2, 3, None]]
ITEMS = {
    "4006381333931": {"name": "Mug", "price": 1.299, "stock": 0, "end": datetime(2026, 3, 21, tzinfo=UTC)},
    "007": {"name": "Kite", "price": 0.3, "stock": 3, "end": None},
}


def cell(place, value):
    """Bytes are the cell's XML from its attributes on."""
    if isinstance(value, date):
        value = f' s="1"><v>{(value - date(1899, 12, 30)).days}</v>'.encode()
    if isinstance(value, bytes):
        return f'<c r="{place}"{value.decode()}</c>'
    if isinstance(value, str):
        return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'
    return "" if value is None else f'<c r="{place}"><v>{value}</v></c>'


def sheet(rows, merged=(), more=""):
    lines = (
        f'<row r="{n}">{"".join(cell(f"{chr(65 + at)}{n}", value) for at, value in enumerate(row))}</row>'
        for n, row in enumerate(rows, 1)
    )
    merges = "".join(f'<mergeCell ref="{span}"/>' for span in merged)
    data = f"<sheetData>{''.join(lines)}{more}</sheetData>"
    return f"<worksheet {MAIN}>{data}<mergeCells>{merges}</mergeCells></worksheet>"


def workbook(settings="", **sheets):
    """The sheet called Old is hidden."""
    listed = "".join(
        f'<sheet name="{name}" sheetId="{n}" state="{"hidden" if name == "Old" else "visible"}" '
        f'r:id="{name}"/>'
        for n, name in enumerate(sheets, 1)
    )
    related = "".join(
        f'<Relationship Id="{name}" Type="{RELATIONS}/worksheet" Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    parts = {
        "_rels/.rels": f'<Relationships><Relationship Id="a" Type="{RELATIONS}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/workbook.xml": f'<workbook {MAIN} xmlns:r="{RELATIONS}">'
        f"<sheets>{listed}</sheets>{settings}</workbook>",
        "xl/_rels/workbook.xml.rels": f"<Relationships>{related}</Relationships>",
        "xl/styles.xml": '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>',
    } | {f"xl/worksheets/{name}.xml": text for name, text in sheets.items()}
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return saved.getvalue()


def with_stock(value, settings=""):
    return workbook(settings, Deals=sheet([HEADER, [*ROWS[0][:3], value, ROWS[0][4]], ROWS[1]]))


CLEAN = sheet([HEADER, *ROWS])
FORMS = {
    "clean": workbook(Deals=CLEAN),
    "title, margin and total": workbook(
        Deals=sheet(
            [["March deals"], [], *([None, *row] for row in (HEADER, *ROWS, ["Total", None, None, 3]))],
            ["A1:F1"],
        )
    ),
    "notes and a hidden sheet": workbook(
        Notes=sheet([["Read me"]]), Old=sheet([["SKU"], ["gone"]]), Deals=CLEAN
    ),
    "header in two rows": workbook(
        Deals=sheet([["SKU", "Name", "Offer"], [None, None, *HEADER[2:]], *ROWS], ["A1:A2", "B1:B2", "C1:E1"])
    ),
    "total with no result": workbook(
        Deals=sheet([HEADER, *ROWS, ["Total", None, None, b"><f>SUM(D2:D3)</f><v/>"]])
    ),
    "formula": with_stock(b"><f>2-2</f><v>0</v>"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_items(read, form):
    catalogue = read(FORMS[form])
    assert catalogue.changes.items == ITEMS
    assert "Read as: a plain table, from the sheet 'Deals'" in catalogue.account.lines()


def test_a_cell_merged_over_rows_holds_for_each(read):
    items = read(workbook(Deals=sheet([HEADER, *ROWS], ["E2:E3"]))).items(0)
    assert items["007"].end == datetime(2026, 3, 21, tzinfo=UTC)


def test_a_cell_that_reads_like_a_columns_name_is_no_header(read):
    rows = [["SKU", "Kind"], ["a", "Item"], ["b", "Item"]]
    assert list(read(workbook(Deals=sheet(rows))).changes.items) == ["a", "b"]


def test_one_of_several_sheets_must_be_named(read):
    months = workbook(March=CLEAN, April=sheet([["SKU"], ["a"]]))
    with pytest.raises(ValueError, match=r"'March', 'April' each hold .* --catalogue-sheet"):
        read(months)
    with pytest.raises(ValueError, match="no sheet 'May', only 'March', 'April'"):
        read(months, sheet="May")
    assert list(read(months, sheet="april").changes.items) == ["a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_stock(b"><f>2-2</f><v/>"), "the formula in D2 has no result"),
        (with_stock(b"><f>2+3</f><v>0</v>", '<calcPr fullCalcOnLoad="1"/>'), "D2 has no result"),
        (
            with_stock(b' t="e"><f>NA()</f><v>#N/A</v>'),
            "row 2: `Units available` '#N/A' is a formula's error",
        ),
        (workbook(Deals=sheet([["SKU"], [1234567890123456789]])), "rounded by a spreadsheet"),
        (workbook(Deals=sheet([["Ref", "Name"]])), "it has 'Ref', 'Name'"),
        (
            workbook(Deals=sheet([["SKU"]], more=f'<row r="9999">{cell("XFD9999", 1)}</row>')),
            "limit of 50,000,000",
        ),
    ],
    ids=["not calculated", "0 in its place", "error", "long number", "no ids", "far cell"],
)
def test_a_workbook_that_would_be_misread_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_workbook_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_UNPACKED", 100)
    with pytest.raises(ValueError, match="unpacks to more than the limit"):
        read(FORMS["clean"])


def test_a_log_may_be_a_workbook(tmp_path):
    (tmp_path / "log").write_bytes(
        workbook(Log=sheet([["user", "item", "time"], [7, 101, date(2026, 3, 1)]]))
    )
    with read_log([tmp_path / "log"], ReadOptions(), 3600) as log:
        assert (log.users, log.items, log.start) == ({"7"}, {"101"}, 1_772_323_200)
