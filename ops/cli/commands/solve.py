"""`combk solve`."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import click
import msgspec
from msgspec import Meta

from ....streams.settings import Duration, ShelfSettings
from ...files.reading import ReadOptions, SideFiles
from ...files.side_options import flags_of
from ..options import options

if TYPE_CHECKING:
    from ....solver import Result, Rules
    from ...files.masks import Unmasked

log = logging.getLogger(__name__)

_LIVE_RULES = ("k", "w", "objective", "uncatalogued", "window")


class Solving(msgspec.Struct, frozen=True):
    method: Annotated[
        Literal["rnhs", "rnhs-paper", "topk", "exact"],
        Meta(description="The default search, the paper's, the highest totals, or OR-Tools."),
    ] = "rnhs"
    time_limit: Annotated[
        Duration | None, Meta(description="Return the best set so far after this long.")
    ] = None
    seed: Annotated[int, Meta(ge=0, description="Seeds the restarts.")] = 0
    sizes: Annotated[str | None, Meta(description="A file with the number of users in each row.")] = None
    positions: Annotated[
        str | None, Meta(description="W weights that never rise, one for each position, such as 1,0.7,0.5.")
    ] = None
    previous: Annotated[
        str | None, Meta(description="An earlier --json result, to start and to count changes from.")
    ] = None
    min_gain: Annotated[
        float,
        Meta(ge=0, le=1, description="Replace a --previous item only to gain this share of an average item."),
    ] = 0.0
    first_row: Annotated[
        Literal["names", "scores"] | None,
        Meta(description="Settles what a first row of whole numbers holds."),
    ] = None


class _Previous(msgspec.Struct):
    items: list[str | int]


@click.command()
@click.argument("matrix")
@click.option("--json", "as_json", is_flag=True, help="Print the whole result, with each row's window.")
@options(ShelfSettings, "settings", only=("k", "w"))
@options(Solving, "solving")
@options(SideFiles, "files", only=(*flags_of("catalogue"), "rules"))
@options(ReadOptions, "reading", only=("column", "time_format", "decimal", "separator", "encoding"))
def command(
    matrix: str,
    as_json: bool,
    settings: ShelfSettings,
    solving: Solving,
    files: SideFiles,
    reading: ReadOptions,
) -> None:
    """Choose the K-set for your own preferences, and prove how good it is.

    MATRIX is a .npy, CSV or Parquet file with a row for each group or user and a column for each item,
    or a table with the columns user, item and score. Unnamed items go by their column number, from 0.
    A missing or masked score means that the item is not eligible for that user.
    """
    from ....solver import solve
    from ...files.masks import unmask
    from ...files.matrix import read_matrix, read_sizes
    from ...text import printable

    positions = None if solving.positions is None else _parse_positions(solving.positions, settings.w)
    if solving.min_gain and not solving.previous:
        raise ValueError("--min-gain keeps the items of an earlier result: give that with --previous")
    catalogue_reading = _for_catalogue(reading, files)
    elsewhere = ["item"] * bool(files.catalogue) + ["size"] * bool(solving.sizes)
    table = read_matrix(matrix, reading, solving.first_row, elsewhere)
    scores = unmask(table.preferences)
    width = table.preferences.shape[-1] if table.preferences.ndim else 0
    columns = {item: column for column, item in enumerate(table.items or map(str, range(width)))}
    previous = _read_previous(solving.previous, columns) if solving.previous else None
    rules = _read_rules(files, catalogue_reading, columns, previous)
    if rules and rules.values is not None and (scores.scores < 0).any():
        raise ValueError(
            "some scores are negative, so an item's value or boost would multiply a loss: "
            "turn the scores into probabilities, or leave those out"
        )
    result = solve(
        scores.scores,
        settings.k,
        settings.w,
        sizes=read_sizes(solving.sizes, reading, table.groups) if solving.sizes else table.sizes,
        positions=positions,
        method=solving.method,
        time_limit=solving.time_limit,
        seed=solving.seed,
        rules=rules,
        start=previous,
        min_gain=solving.min_gain,
    )
    windows = _eligible_windows(result, scores, rules)
    items = [table.items[column] if table.items else column for column in result.items.tolist()]
    if as_json:
        asked: dict[str, object] = {"k": settings.k, "w": settings.w, "method": solving.method}
        if positions:
            asked["positions"] = positions
        click.echo(msgspec.json.encode(asked | vars(result) | {"items": items, "windows": windows}))
        return
    click.echo(
        f"K={settings.k}, W={settings.w}: value {result.value:,.6g}, upper bound {result.upper_bound:,.6g}, "
        f"gap {result.gap:.4%} ({solving.method}, {result.seconds:.2f} s, stopped: {result.stopped})"
    )
    for rank, item in enumerate(items, 1):
        click.echo(f"{rank:5}  {printable(str(item))}")


def _eligible_windows(result: "Result", scores: "Unmasked", rules: "Rules | None") -> list[list[int]]:
    """Each row's window without its masked items. It is short where the set has too few others."""
    import numpy as np

    from ....solver import top_windows

    if scores.masked is None:
        return list(result.windows.tolist())
    values = 1 if rules is None or rules.values is None else np.asarray(rules.values)[result.items]
    offered = np.where(scores.masked[:, result.items], -np.inf, scores.scores[:, result.items] * values)
    windows = top_windows(offered, result.windows.shape[1])
    lengths = (np.take_along_axis(offered, windows, axis=1) > -np.inf).sum(axis=1)
    if empty := windows.size - int(lengths.sum()):
        log.warning(
            "%d of %d places in the windows are empty, since the set has no more eligible items for those "
            "users. Each counts as a score of %g",
            *(empty, windows.size, scores.empty),
        )
    return [window[:length] for window, length in zip(windows.tolist(), lengths.tolist(), strict=True)]


def _for_catalogue(reading: ReadOptions, files: SideFiles) -> ReadOptions:
    """The options without those names of `--column` that are the matrix's alone."""
    from ...files.columns import ITEM_FIELDS
    from ...files.matrix_header import FIELDS

    for field in reading.column:
        if field not in FIELDS and not (files.catalogue and field in ITEM_FIELDS):
            raise ValueError(
                f"--column {field}=... names no field of the matrix: put ours first, as in user=CustomerID. "
                f"The fields are {', '.join(FIELDS)}"
            )
    return msgspec.structs.replace(
        reading, column={f: n for f, n in reading.column.items() if f in ITEM_FIELDS}
    )


def _parse_positions(text: str, w: int) -> list[float]:
    try:
        weights = [float(part) for part in text.strip("[] ").split(",")]  # a TOML list comes in brackets
    except ValueError:
        raise ValueError(f"--positions is {text!r}: give numbers between commas, such as 1,0.7,0.5") from None
    if len(weights) != w:
        raise ValueError(
            f"--positions has {len(weights)} weights, but --w is {w}: "
            f"give one for each position, or --w {len(weights)}"
        )
    return weights


def _read_previous(path: str, columns: dict[str, int]) -> list[int]:
    try:
        items = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=_Previous).items
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError(f"--previous {path} is not a result of --json: {error}") from None
    return [columns[str(item)] for item in items if str(item) in columns]


def _read_rules(
    files: SideFiles, reading: ReadOptions, columns: dict[str, int], previous: list[int] | None
) -> "Rules | None":
    if not (files.rules or files.catalogue):
        return None
    from ....streams.admin.review import nearest, unmatched
    from ....streams.records.rules import ShopRules
    from ....streams.records.shelves import DEFAULT_SHELF
    from ....streams.selection.candidates import catalogue_column
    from ....streams.selection.eligibility import Eligibility
    from ....streams.selection.selector import solver_rules
    from ...files.catalogue.reader import read_catalogue
    from ...files.rules import read_rules

    now = time.time()
    shop_rules = read_rules(files.rules).rules if files.rules else ShopRules()
    rules = shop_rules.of(DEFAULT_SHELF, now)
    catalogue = read_catalogue(files, reading, known=columns).items(now) if files.catalogue else {}
    eligibility, items = Eligibility(catalogue, rules, now), list(columns)
    listed = [catalogue[item] for item in items if item in catalogue]
    if files.catalogue and not listed:
        raise ValueError(f"{files.catalogue} lists none of the matrix's items, which start with {items[:3]}")
    if (rules.minimum or rules.maximum) and all(item.category is None for item in listed):
        raise ValueError("the rules limit categories: give a --catalogue with a `category` column")
    if rules.budget is not None and all(item.cost is None for item in listed):
        raise ValueError("the rules set a budget: give a --catalogue with a `cost` column")
    for item in rules.placed:
        if item not in columns and not eligibility.ineligible(item):
            hint = nearest(item, columns) or f", whose items start with {items[:3]}"
            raise ValueError(f"the pinned item {item!r} is not in the matrix{hint}")
    if files.catalogue and (unlisted := len(items) - len(listed)):
        log.warning("%d of the matrix's items are not in the catalogue, and stay eligible", unlisted)
    fields = eligibility.fields(items)
    for line in unmatched(rules, fields):
        log.warning("%s", line)
    live_only = [name for name in _LIVE_RULES if getattr(rules, name) != getattr(ShopRules(), name)]
    if idle := live_only + ["shelves"] * bool(shop_rules.shelves):
        log.warning("these rules apply only to a running shop, and not here: %s", ", ".join(idle))
    if unknown := [item for item in rules.banned if item not in columns]:
        log.warning("%d banned items are not in the matrix, such as %r", len(unknown), unknown[0])
    if rules.max_changes is not None and previous is None:
        log.warning("max_changes does not apply, since there is no --previous")
    values = catalogue_column(items, catalogue, "value", 1) * eligibility.boosts(fields)
    return replace(
        solver_rules(items, eligibility),
        values=values if (values != 1).any() else None,
        previous=previous,
        max_changes=rules.max_changes,
    )
