"""`combk check` and `combk simulate`."""

import json

import pytest
from click.testing import CliRunner

from combk.ops.cli.main import main
from tests.support import trackers


def combk(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def test_check_reads_what_simulate_writes(tmp_path):
    items, rules = tmp_path / "items.csv", tmp_path / "rules.toml"
    rules.write_text('banned = ["sku1", "typo"]')
    log = combk("simulate", "--users", 200, "--items", 50, "--periods", 3, "--catalogue-out", items).stdout
    found = json.loads(
        combk("check", "-", "--json", "--catalogue", items, "--rules", rules, input=log).stdout
    )
    assert found["events"] == sum(found["types"].values()) == log.count("\n") - 1
    assert (found["start"][:13], found["periods"], found["rejects"]) == ("2026-03-01T00", 3, {})
    assert len(found["behaviours"]) == 9
    assert found["merchant"]["catalogue"] == f"62 items, {found['items']} of them in the log"
    assert found["merchant"]["rules"] == "0 pinned, 2 banned"
    [warning] = found["account"]["rules"][1:]
    assert "'typo'" in warning
    assert "'sku1'" not in warning


def test_check_shows_its_summary_and_fails_where_run_would(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("user,item,time,type,page\na,x,1,click,home\na,x,2,\x1b[2Jpv,home\na,x,3,pv,home\n")
    result = combk("check", path)
    assert result.exit_code == 1
    assert "Events         1: 1 click\n" in result.stdout
    assert "Ignored        page\n" in result.stdout
    assert f'2 for type, such as {path}, row 3: `type` "\\x1b[2Jpv" is unknown' in result.stdout
    assert "most of the log is rejected" in result.stderr
    assert combk("check", path, "--event-name", "pv=click").exit_code == 0


def test_an_empty_log_gets_a_plain_message():
    result = combk("check", "-", input="")
    assert (result.exit_code, result.stderr[:23]) == (1, "Error: the log is empty")


@pytest.fixture
def shop(tmp_path):
    """A log in UTF-8 and a spreadsheet's catalogue in cp1252, which call the item by different names."""
    log, items = tmp_path / "log.csv", tmp_path / "items.csv"
    clicks = (f"u{n % 5},café-{max(1, n % 7 - 2)},{1_772_366_400 + n}\n" for n in range(40))
    log.write_text("user,product,time\n" + "".join(clicks), "utf-8")
    rows = "Ref;Units available;End date\ncafé-1;0;\ncafé-2;5;01.03.2026\ncafé-3;5;28.02.2026\n"
    rows += "café-4;5;\nTotal;15;\n"
    items.write_text(rows, "cp1252")
    return log, "--catalogue", items, "--column", "item=product", "--catalogue-encoding", "cp1252"


def test_check_and_run_give_one_account_and_run_obeys_it(shop, tmp_path):
    shop = (*shop, "--column", "item=Ref")
    account = combk("check", *shop).stdout.partition("Catalogue ")[2]
    assert account.strip().splitlines() == [
        "4 items, 4 of them in the log",
        "  Read as: a plain table",
        "  Columns: item=Ref, stock=Units available, end=End date",
        "  Dates: in UTC unless they name a zone; an end date includes its day",
        "  Items: 1 sold out, 2 with a start or an end",
        "  Left out: row 6, as a total",
    ]
    run = combk("run", *shop, "--k", 4, "--w", 1, "--state", tmp_path / "state", "--json")
    assert account in run.stderr
    assert sorted(json.loads(run.stdout)["items"]) == ["café-2", "café-4"]
    stock = "item,stock\ncafé-1,3\ncafé-2,0\ncafé-3,9\ncafé-4,9\n"
    again = combk("run", *shop[:2], "-", *shop[3:5], "--state", tmp_path / "state", "--json", input=stock)
    assert sorted(json.loads(again.stdout)["items"]) == ["café-1", "café-4"]  # café-3 has still ended


def test_an_option_with_no_effect_is_named(shop):
    log = (shop[0], *shop[3:5])
    assert "--catalogue-sheet has no effect without" in combk("check", *log, "--catalogue-sheet", "A").stderr
    assert "no --catalogue is given" in combk("check", *log, "--column", "stock=Qty").stderr
    typo = combk("check", *shop, "--column", "item=Ref", "--column", "stock=Units availabel")
    assert (typo.exit_code, "the nearest is 'Units available'" in typo.stderr) == (1, True)


def test_a_column_that_is_meant_for_a_side_file_draws_no_warning(tmp_path):
    files = {
        "log": "user,item,time\nann,mug,1772366400\n",
        "items": "Ref,Dept\nmug,Kitchen\n",
        "users": "Kunde,city\nann,Bonn\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    given = (tmp_path / "log", "--catalogue", tmp_path / "items", "--user-features", tmp_path / "users")
    columns = [f"--column={each}" for each in ("item=Ref", "category=Dept", "user=Kunde")]
    assert json.loads(combk("check", *given, *columns, "--json").stdout)["warnings"] == []
    run = combk("run", *given, *columns, "--state", tmp_path / "state")
    assert (run.exit_code, "--column" in run.stderr) == (0, False)
    [warning] = json.loads(combk("check", *given[:3], *columns, "--json").stdout)["warnings"]
    assert warning.startswith("--column user=Kunde: the log has no column")


@pytest.mark.parametrize(
    ("tracker", "column", "meant"),
    [
        ("segment", "item=properties.prodct_id", "properties.product_id"),
        ("segment", "category=properties.categry", "properties.category"),
        ("segment", "id=properties.ordr_id", "properties.order_id"),
        ("snowplow", "amount=contexts.data.data.revnue", "contexts.data.data.revenue"),
    ],
)
def test_a_mistyped_path_gets_the_nearest_even_if_only_late_records_have_it(tmp_path, tracker, column, meant):
    actions = sorted(trackers.visits(400, users=9, items=9, shown=2), key=lambda action: bool(action.order))
    log = trackers.save(tmp_path / "log", trackers.written(tracker, actions))
    (tmp_path / "items.csv").write_text("item\nsku1\n")
    for catalogue in ((), ("--catalogue", tmp_path / "items.csv")):
        assert f"the nearest is {meant!r}" in combk("check", log, "--column", column, *catalogue).output


def test_every_format_among_the_files_is_named(tmp_path):
    actions = trackers.visits(5, users=3, items=9, shown=2)
    logs = [trackers.save(tmp_path / name, trackers.written(name, actions)) for name in trackers.WRITERS]
    assert "Format         ga4, plain, segment, snowplow\n" in combk("check", *logs).stdout
    assert "Format" not in combk("check", logs[0]).stdout
