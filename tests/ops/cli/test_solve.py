import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from combk.ops.cli.main import main

SCORES = np.array([[0.9, 0.1, 0.6, 0.5], [0.1, 0.8, 0.5, 0.6]])
NAMED = "a,b,c,d\n0.9,0.1,0.6,0.5\n0.1,0.8,0.5,0.6\n"


@pytest.fixture
def solve(tmp_path, monkeypatch):
    """Writes the given files, and solves the one named `m` for K=2, W=1."""
    monkeypatch.chdir(tmp_path)

    def solve(*arguments, stdin=None, **files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        command = ["solve", "m" if stdin is None else "-", "--k", "2", "--w", "1", *arguments]
        return CliRunner().invoke(main, command, input=stdin, catch_exceptions=False)

    return solve


def answer(run):
    assert run.exit_code == 0, run.output
    result = json.loads(run.stdout)
    return result["items"], pytest.approx(result["value"])


def save(name, array):
    with Path(name).open("wb") as file:
        np.save(file, array)


@pytest.mark.parametrize("method", ["rnhs", "rnhs-paper", "exact"])
def test_an_npy_file_gives_column_numbers_and_a_proof(solve, method):
    save("m", SCORES)
    result = json.loads(solve("--json", "--method", method, "--time-limit", "1m").stdout)
    assert (result["items"], result["windows"], result["method"]) == ([0, 1], [[0], [1]], method)
    assert result["upper_bound"] >= result["value"] == pytest.approx(1.7)


def test_the_plain_output_lists_the_items_under_the_proof(solve):
    headline, *rows = solve(m=NAMED).stdout.splitlines()
    assert headline.startswith("K=2, W=1: value 1.7, upper bound 1.7, gap 0.0000%")
    assert [row.split() for row in rows] == [["1", "a"], ["2", "b"]]


@pytest.mark.parametrize(
    "content",
    [
        NAMED,
        "\ufeff" + NAMED.replace("\n", "\r\n") + "\r\n,,,\r\n",
        NAMED.encode("utf-16"),
        "Scores for May,,,\n,,,\n" + NAMED,
        "sep=,\n# Exported: 2026-05-01\n" + NAMED.replace("0.1", "\N{MINUS SIGN}0.1"),
        "user,item,score\n1,a,0.9\n1,c,0.6\n2,b,0.8\nTotal,,2.3\n",
        NAMED.replace("\n", "\r"),
        gzip.compress(NAMED.encode(), mtime=0),
        "a;b;c;d\n0,9;0,1;0,6;0,5\n0,1;0,8;0,5;0,6",
        "a\tb\tc\td\n0.9\t0.1\t0.6\t0.5\n0.1\t0.8\t0.5\t0.6",
        "# a b c d\n9e-1 0.1  0.6 0.5 \n0.1 0.8 0.5 0.6\n",
        ',a,b,"c;1",d\n0,0.9,0.1,0.6,0.5\n1,0.1,0.8,0.5,0.6\n',
        "User ID, a, b, c, d\nann, 0.9, 0.1, 0.6, 0.5\nbo, 0.1, 0.8, 0.5, 0.6\n",
        "item,user,score,note\nb,2,0.8,x\nc,1,0.6,\na,1,0.9,\nc,2,0.5,\n",
    ],
)
def test_text_as_people_save_it(solve, content):
    assert answer(solve("--json", m=content)) == (["a", "b"], 1.7)


def test_standard_input(solve):
    assert answer(solve("--json", stdin=NAMED)) == (["a", "b"], 1.7)


def test_parquet_wide_and_long(solve):
    wide = {"group": ["x", "y"], "Size": [1, 10]} | dict(zip("abcd", SCORES.T, strict=True))
    pyarrow.parquet.write_table(pa.table(wide), "m")
    assert answer(solve("--json")) == (["b", "a"], 8.9)
    long = {"group": [1, 2, 2], "item": [70, 80, 90], "score": [0.9, 0.8, 0.6], "size": [1, 10, 10]}
    pyarrow.parquet.write_table(pa.table(long), "m")
    assert answer(solve("--json")) == (["80", "70"], 8.9)


def test_a_first_row_of_numbers(solve):
    body = NAMED.partition("\n")[2]
    assert answer(solve("--json", m=body)) == ([0, 1], 1.7)
    assert answer(solve("--json", m="0,1,2,3\n" + body)) == (["0", "1"], 1.7)
    assert "give --first-row names or --first-row scores" in solve(m="7,9,5,6\n" + body).stderr
    assert answer(solve("--json", "--first-row", "names")) == (["7", "9"], 1.7)
    assert answer(solve("--json", "--first-row", "scores")) == ([1, 0], 10.7)


def test_sizes_from_a_file(solve):
    for content in ("1\n10\n", "size\n1\n10\n", "group,size\nx,1\ny,10\n"):
        assert answer(solve("--json", "--sizes", "s", m=NAMED, s=content)) == (["b", "a"], 8.9)
    save("s", [1, 10])
    assert answer(solve("--json", "--sizes", "s")) == (["b", "a"], 8.9)


@pytest.mark.parametrize(
    ("rules", "catalogue", "items"),
    [
        ('pinned = ["d", "a"]\nbanned = ["a", "gone"]', "item\na", {"b", "d"}),
        ("", "item,stock\nb,0", {"a", "d"}),
        ("", "item,value\nc,10\nb,20", {"b", "c"}),
        ("maximum = {toys = 1}", "item,category\na,toys\nb,toys", {"a", "d"}),
        ("where = {deal = true}", "item,deal\na,false\nb,true\nc,true\nd,false", {"b", "c"}),
        ("maximum_per = {brand = 1}", "item,brand\na,Acme\nb,ACME\nc,Zed\nd,Yo", {"a", "d"}),
        (
            "maximum_per = {brand = 1, hue = 1}",
            "item,brand,hue\na,A,red\nb,A,tan\nc,B,tan\nd,C,red",
            {"a", "c"},
        ),
        ("boost = {category = {toys = 3}}", "item,category\nc,Toys\nd,toys", {"c", "d"}),
        ("budget = 5", "item,cost\na,6\nb,1", {"b", "c"}),
    ],
)
def test_rules_and_catalogue(solve, rules, catalogue, items):
    run = solve("--json", "--rules", "r", "--catalogue", "c", m=NAMED, r=rules, c=catalogue)
    assert set(answer(run)[0]) == items


@pytest.mark.parametrize(
    ("rules", "warning"),
    [
        ("maximum_per = {brnad = 1}", "no item has the field 'brnad'; the nearest is 'brand'"),
        ("boost = {brand = {acne = 2}}", 'boost: no item has brand = "acne"'),
        ("k = 3\n[window]\nhide_bought = '1d'\n[shelves.mail]", "and not here: k, window, shelves"),
        ("", "2 of the matrix's items are not in the catalogue"),
    ],
)
def test_a_rule_with_no_effect_is_named(solve, rules, warning, caplog):
    run = solve(
        "--json", "--rules", "r", "--catalogue", "c", m=NAMED, r=rules, c="item,brand\na,Acme\nb,Acme"
    )
    assert answer(run) == (["a", "b"], 1.7)
    assert warning in caplog.text


def test_changes_count_from_an_earlier_result(solve):
    earlier = solve("--json", "--method", "topk", m=NAMED).stdout
    run = solve("--json", "--rules", "r", "--previous", "p", r="max_changes = 1", p=earlier)
    assert answer(run) == (["a", "d"], 1.5)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m": ""}, "cannot read m: it is empty"),
        ({"m": "a,b\n"}, "no rows"),
        ({"m": "a,b\n1,?\n"}, "line 2, column 2: '?' is not a number"),
        ({"m": "a,b\n1,2\n3\n"}, "line 3 has 1 cells"),
        ({"m": "0.5,x,0.1\n1,2,3\n"}, "line 1, column 2: 'x' is not a number"),
        ({"m": "a,a\n1,2\n"}, "two columns are named 'a'"),
        ({"m": "a,b\n1,inf\n"}, "preferences[0, 1] is inf"),
        ({"m": "a,b\nnan,-inf\n"}, "every score is missing or masked"),
        ({"m": "a;b\n1,234;2\n"}, "give --decimal point or --decimal comma"),
        ({"m": "a;b\n0,5;2\n1.200;3\n"}, "by line 3 its numbers have both points and commas"),
        ({"m": "a\n1\n"}, "k is 2, but only 1 items are eligible"),
        ({"m": "user,item,rating\n1,2,3\n"}, "and one `score`"),
        ({"m": "user,item,score\n1,a,3\n1,a,4\n"}, "'1' has two scores for 'a'"),
        ({"m": NAMED.encode("utf-16-le")}, "--encoding"),
        ({"m": b"\x93NUMPY\x01"}, "cannot read m"),
        ({"m": b"PAR1 cut short"}, "cannot read m"),
        ({"r": 'pinned = ["a", "b", "c"]'}, "cannot hold together: k = 2, pinned"),
        ({"r": 'pinned = ["z"]'}, "the pinned item 'z' is not in the matrix"),
        ({"r": "budget = 3"}, "give a --catalogue with a `cost` column"),
        ({"r": "minimum = {toys = 1}"}, "give a --catalogue with a `category` column"),
    ],
)
def test_a_fault_is_named(solve, files, message):
    run = solve("--rules", "r", **{"m": NAMED, "r": ""} | files)
    assert (run.exit_code, run.stdout) == (1, "")
    assert message in run.stderr


def test_position_weights_change_the_set_and_its_value(solve):
    assert set(answer(solve("--json", "--w", "2", m=NAMED))[0]) == {"c", "d"}
    run = solve("--json", "--w", "2", "--positions", "1, 0.1")
    assert answer(run) == (["a", "b"], 1.72)
    assert json.loads(run.stdout)["positions"] == [1, 0.1]


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        ("1;0.5", "--positions is '1;0.5': give numbers between commas"),
        ("", "--positions is ''"),
        ("1,0.7,0.5", "--positions has 3 weights, but --w is 2"),
        ("0.5,1", "positions[1] is 1.0, above positions[0] = 0.5"),
    ],
)
def test_bad_position_weights_are_named(solve, positions, message):
    run = solve("--w", "2", "--positions", positions, m=NAMED)
    assert (run.exit_code, run.stdout) == (1, "")
    assert message in run.stderr


def test_pickled_arrays_are_refused(solve):
    save("m", np.array([[1, None]], object))
    assert "cannot read m" in solve().stderr


LONG = "7,101,0.9\n7,103,0.6\n8,102,0.8\n8,103,0.5\n"


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("userId,productId,score", []),
        ("Customer ID,SKU,Preference", []),
        ("who,what,p", ["user=who", "item=WHAT", "score=p"]),
        ("item,user,rating", ["user=item", "item=user", "score=rating"]),
    ],
)
def test_a_long_table_under_other_names(solve, header, names):
    flags = [part for name in names for part in ("--column", name)]
    assert answer(solve("--json", *flags, m=f"{header}\n{LONG}")) == (["101", "102"], 1.7)


def test_one_name_serves_the_matrix_and_the_catalogue(solve):
    flags = "--json", "--catalogue", "c", "--column", "item=Ref"
    catalogue = "Ref,stock\n101,0\n102,1\n103,1\n"
    assert answer(solve(*flags, "--column", "score=p", m="user,Ref,p\n" + LONG, c=catalogue))[0] == [
        "102",
        "103",
    ]
    assert answer(solve(*flags, m="user,101,102,103\n7,0.9,0.1,0.6\n8,0.1,0.8,0.5\n"))[0] == ["102", "103"]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("CustomerID,a,b,c\n12347,0.9,0.1,0.6\n12348,0.1,0.8,0.5\n", []),
        ("Kunde,a,b,c\nann,0.9,0.1,0.6\nbo,0.1,0.8,0.5\n", []),
        ("a,b,c,Kunde\n0.9,0.1,0.6,12347\n0.1,0.8,0.5,12348\n", ["--column", "user=kunde"]),
        ("Row Labels,a,b,c,Grand Total\n1,0.9,,0.6,1.5\n2,,0.8,0.5,1.3\nGrand Total,0.9,0.8,1.1,2.8\n", []),
    ],
)
def test_labels_and_totals_are_not_items(solve, content, flags):
    assert answer(solve("--json", *flags, m=content)) == (["a", "b"], 1.7)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("Kunde,a,b\n12347,0.9,0.1\n12348,0.1,0.8\n", [], "'Kunde' looks like ids, not scores"),
        ("a,b,Kunde\n0.9,0.1,12347\n0.1,0.8,12348\n", [], "give --column user=Kunde"),
        ("Kunde,a,b\n1,0.9,0.1\n2,0.1,0.8\n", [], "'Kunde' looks like ids"),
        ("Kunde,a,b\n12347,3,0\n12348,1,2\n", [], "'Kunde' looks like ids"),
        ("Kunde,a,b\n1,3,0\n2,1,9\n3,0,0\n4,1,1\n", [], "'Kunde' looks like ids"),
        ("who,what,p\n" + LONG, [], "'who' looks like ids"),
        ("who,what,n\n7,101,3\n7,103,1\n8,102,2\n", [], "'who' looks like ids"),
        (LONG, [], "column 1 looks like ids"),
        ("who,what,rating\n" + LONG, [], "Name yours with --column user=NAME"),
        ("who,what,p\n" + LONG, ["--column", "user=who"], "'what' looks like ids"),
        ("userId,item,score\n" + LONG, ["--column", "user=usrId"], "the nearest is 'userId'"),
        (NAMED, ["--column", "item=sku"], "--column item=sku names none of its columns"),
        ("0.9,0.1\n0.1,0.8\n", ["--column", "user=id"], "it has no header"),
        (NAMED, ["--column", "stock=Qty"], "--column stock=... names no field of the matrix"),
        (NAMED, ["--min-gain", "0.1"], "give that with --previous"),
    ],
)
def test_a_doubtful_column_or_an_idle_option_is_named(solve, content, flags, message):
    run = solve(*flags, m=content)
    assert (run.exit_code, run.stdout) == (1, "")
    assert message in run.stderr


def test_whole_scores_are_still_scores(solve):
    assert answer(solve("--json", m="a,b,c\n5,3.5,1\n1,4,4.5\n5,1,2\n")) == (["a", "c"], 14.5)
    assert answer(solve("--json", "--column", "item=", m="a,b\n100,0.5\n200,0.1\n")) == (["a", "b"], 300)


@pytest.mark.parametrize("mask", ["", "NA", "nan", "-inf", "#N/A", "-3.4028235e+38", "-1e9", "-9999"])
@pytest.mark.parametrize("method", ["rnhs", "exact"])
def test_a_masked_score_is_not_eligible_for_that_user(solve, mask, method):
    content = f"user,a,b,c,d\nu,0.9,0.2,{mask},0.3\nv,0.2,0.8,{mask},0.3\nw,{mask},0.1,0.6,0.1\n"
    result = json.loads(solve("--json", "--method", method, m=content).stdout)
    assert (set(result["items"]), result["value"], result["stopped"]) == (
        {"a", "b"},
        pytest.approx(1.8),
        "gap",
    )


@pytest.mark.parametrize("mask", [np.nan, -np.inf, np.finfo(np.float32).min])
def test_a_window_never_shows_a_masked_item(solve, mask, caplog):
    save("m", np.array([[0.9, mask, 0.1], [mask, 0.0, mask], [0.7, 0.8, 0.1]], np.float32))
    result = json.loads(solve("--json", "--w", "2").stdout)
    assert (result["items"], result["windows"]) == ([0, 1], [[0], [1], [1, 0]])
    assert "2 of 6 places in the windows are empty" in caplog.text


def test_gaps_in_parquet_and_in_a_file_without_a_header(solve):
    assert answer(solve("--json", m=",0.8,0.5\n0.9,,0.6\n")) == ([0, 1], 1.7)
    pyarrow.parquet.write_table(pa.table({"a": [0.9, None], "b": [None, 0.8], "c": [0.6, 0.5]}), "m")
    assert answer(solve("--json")) == (["a", "b"], 1.7)


def test_a_missing_pair_never_beats_a_negative_score(solve):
    content = "user,item,score\nu,a,-0.4\nu,b,-0.1\nv,a,-0.3\nv,c,-1.2\nw,a,-0.5\nw,d,-2.5\n"
    items, value = answer(solve("--json", m=content))
    assert (set(items), value) == ({"a", "b"}, -0.9)
    assert answer(solve("--json", "--k", "1", m="user,item,score\nu,a,-1\nu,b,-1\nv,b,-1\n")) == (["b"], -2)


def test_large_negative_scores_with_no_gap_below_the_rest_are_not_masks(solve):
    assert answer(solve("--json", "--k", "1", m="a,b\n-900.5,-2000\n-90000,-3000\n")) == (["b"], -5000)


def test_values_are_not_multiplied_into_negative_scores(solve):
    run = solve("--catalogue", "c", m="a,b\n-0.5,-0.6\n", c="item,value\na,9\nb,1\n")
    assert "turn the scores into probabilities" in run.stderr


def test_sizes_follow_their_labels(solve):
    content = "user,a,b\nx,0.9,0.1\ny,0.1,0.8\n"
    assert answer(solve("--json", "--sizes", "s", m=content, s="group,size\ny,10\nx,1\n")) == (
        ["b", "a"],
        8.9,
    )
    assert "no size for the group 'y'" in solve("--sizes", "s", s="group,size\nz,10\nx,1\n").stderr


def test_min_gain_keeps_an_earlier_item(solve):
    earlier = '{"items": ["a", "d"]}'
    assert answer(solve("--json", "--previous", "p", "--min-gain", "0.3", m=NAMED, p=earlier))[0] == [
        "a",
        "d",
    ]
    assert answer(solve("--json", "--previous", "p", "--min-gain", "0.2"))[0] == ["a", "b"]
