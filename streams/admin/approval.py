"""Approves a set of items, for now or for a later time."""

from ..records.control import Control
from ..selection.shop import Shelf, Shop
from .edits import controlling
from .interface import ShopAdmin
from .preview import brought_forward, preview
from .revising import Edit
from .status import ShelfStatus


def items_to_approve(
    admin: ShopAdmin, shop: Shop, shelf: str, name: str | None, at: float | None
) -> tuple[list[str] | None, list[str]]:
    """Return the named proposal's items, if one is named, and those that suit the time."""
    status = ShelfStatus(shop.shelf(shelf), admin.kset_history(shelf))
    if at is None or at <= shop.now or name in status.history.planned:
        return None, status.proposed(name)
    if name:
        return (named := status.proposed(name)), brought_forward(*admin.evidence(), shelf, named, at)
    kset = preview(*admin.evidence(), shelf, at, None).snapshot.kset
    if kset.unmet or not kset.items:
        raise ValueError(f"there is no K-set to approve for that time: {kset.unmet or 'no item is eligible'}")
    return None, kset.items


def approving(name: str, items: list[str], at: float | None, *, replace: bool) -> Edit:
    def change(shelf: Shelf) -> Control:
        now = shelf.eligibility.now
        shelf.control.check_approval(at or now, now, replace=replace)
        return shelf.control.approving(items, at or now, now)

    return controlling(name, "approve a K-set", change)
