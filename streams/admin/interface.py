"""What a driver must offer. All else in this package is written once, over it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from ..selection.kset_history import KSetHistory
from ..selection.shelves import Evidence
from ..selection.shop import Shop
from ..serving.broadcast import Broadcast
from ..state.aggregates import Aggregates
from ..state.books import Books
from ..state.revisions import Revision, RevisionLog
from .revising import Edit


class KnownUsers(Protocol):
    def resolve(self, ids: Sequence[str]) -> tuple[list[str], list[bytes | None]]:
        """The user that each id stands for, and their state."""

    def enrolments(self, users: Sequence[str]) -> list[bytes | None]:
        """The ledgers of users whom `resolve` has given."""

    def ids(self) -> Iterator[str]: ...


@dataclass(frozen=True)
class Serving:
    """All that it takes to make windows."""

    shop: Shop
    broadcast: Broadcast
    users: KnownUsers


class ShopAdmin(Protocol):
    """Implemented by `embedded.Engine` and by `services.admin.KafkaShopAdmin`."""

    def shop(self) -> Shop:
        """It is quick, and so on Kafka it knows nothing of the events: neither categories nor sales."""

    def aggregates(self) -> Aggregates:
        """On Kafka this reads the whole changelog, as do the next two."""

    def evidence(self) -> tuple[Shop, Evidence]:
        """The shop with all that its events tell."""

    def books(self) -> tuple[Shop, Books]:
        """The shop with its sales, and what its shelves and experiments have earned."""

    def serving(self) -> AbstractContextManager[Serving]: ...

    def kset_history(self, shelf: str) -> KSetHistory: ...

    def plan(self, shelf: str, items: list[str]) -> None:
        """Keep a previewed set of items, so that it can be approved by name."""

    def revisions(self) -> RevisionLog: ...

    def revise(self, edit: Edit, author: str) -> Revision | None:
        """Make an edit, with no other between its reading and its writing. None if it changed nothing."""

    def stored_settings(self) -> dict[str, Any]:
        """The settings that are kept with the state, by name."""

    def change_settings(self, values: Mapping[str, Any]) -> None:
        """Change stored settings on purpose."""


class LastingShopAdmin(ShopAdmin, Protocol):
    """For a process that stays up: `folder_admin.FolderShopAdmin` and `services.live_admin.LiveShopAdmin`.

    Any thread may call it. Every read is quick, shows all earlier writes, and must not be changed.
    """

    def problem(self) -> str | None:
        """Why the shop is out of reach, if it is. Reads then give what was last known."""
