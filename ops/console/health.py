"""How a shelf is doing, in one line."""

from dataclasses import dataclass
from typing import Literal

from ...streams.records.times import seconds
from ...streams.selection.shop import Shop
from .wording import Words, span

_QUIET_SECONDS = 900  # or a period, if that is longer: from then on, silence is worth a warning


@dataclass(frozen=True)
class Health:
    level: Literal["good", "warning", "down"]
    line: str


def health(shop: Shop, name: str, problem: str | None, words: Words) -> Health:
    """The gravest thing that there is to say."""
    if problem:
        return Health(
            "down", "Out of touch with the shop: this is how it last stood, and nothing can be published."
        )
    if name not in shop.merchandising.rules.names:
        return Health("warning", "This shelf is only in your draft.")
    shelf = shop.shelf(name)
    if not (shelf.live and (kset := shelf.kset)):
        return Health("warning", "Nothing is on this shelf yet.")
    if kset.unmet:
        return Health("warning", f"Some rules cannot be kept: {words.clause(kset.unmet)}.")
    if not kset.events:
        return Health("warning", "The shop has sent nothing on shoppers yet, so these items are a guess.")
    if (quiet := shop.now - seconds(kset.event_time)) > max(shop.settings.ingest.period, _QUIET_SECONDS):
        return Health(
            "warning", f"The shelf is showing, but has heard nothing from shoppers for {span(quiet)}."
        )
    if shelf.live.rules != shelf.rules:
        return Health("warning", "The latest rules have not reached the shelf yet. That should take seconds.")
    if barred := shelf.eligibility.reasons(shelf.rules.placed):
        item, reason = next(iter(barred.items()))
        return Health("warning", f"A rule asks for “{words.item(item)}”, which is {words.clause(reason)}.")
    if kset.short:
        return Health("warning", f"Only {len(kset.items):,} of the shelf's {kset.k:,} places are filled.")
    if shelf.control.mode != "auto":
        until = "you unfreeze it" if shelf.control.mode == "frozen" else "you approve a proposal"
        return Health("good", f"All is well. The items stay as they are until {until}.")
    if kset.fallback:
        return Health(
            "good", "All is well. The shelf shows what is trending while it learns shoppers' tastes."
        )
    return Health("good", "All is well. The shelf is full, and follows what shoppers do.")
