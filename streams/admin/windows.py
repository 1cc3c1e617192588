"""Windows for a list of shoppers, or for all of them, as the API would give them now."""

from collections.abc import Iterable, Iterator
from itertools import islice

from ..serving.policies import Users, window_items
from .interface import Serving

_BATCH = 5000


def windows_of(
    serving: Serving, name: str, ids: Iterable[str]
) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Return batches of ids, each with their windows."""
    shelf, broadcast, remaining = serving.shop.shelf(name), serving.broadcast, iter(ids)
    if shelf.live:
        broadcast = broadcast.apply(shelf.live.lapsed(shelf.standing().rules).without(shelf.withdrawn()))
    policy = broadcast.policy_of(name)
    batches = iter(lambda: list(islice(remaining, _BATCH)), [])
    return ((batch, window_items(policy, Users.of(*serving.users.resolve(batch)))) for batch in batches)
