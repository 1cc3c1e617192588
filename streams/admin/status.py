"""What is live on a shelf and what is proposed, and the earlier sets that it can go back to."""

from dataclasses import dataclass

from ..selection.kset_history import KSetHistory, proposal_id
from ..selection.shop import Shelf


@dataclass(frozen=True)
class ShelfStatus:
    shelf: Shelf
    history: KSetHistory

    @property
    def proposal_name(self) -> str | None:
        return proposal_id(proposal.items) if (proposal := self.history.proposal) else None

    def proposed(self, name: str | None) -> list[str]:
        """The items of the named proposal, or of the latest."""
        known = self.history.proposed | self.history.planned
        if (items := known.get(name or self.proposal_name or "")) is None:
            raise ValueError(f"there is no proposal {name or 'yet'}: see `combk shelf status`")
        return items

    def earlier(self, version: int | None) -> tuple[int, list[str]]:
        """An earlier version and its items: the one asked for, or the last with other items."""
        past, live = self.history.past, self.shelf.kset
        versions = sorted(past)
        if version is None:
            versions = [each for each in versions if set(past[each]) != set(self.shelf.items)]
            if not versions:
                raise ValueError("there is no earlier K-set to roll back to")
        elif not (live and versions):
            raise ValueError(f"cannot roll back to version {version}: none is kept")
        elif not versions[0] <= version <= live.version:
            raise ValueError(
                f"cannot roll back to version {version}: versions {versions[0]} to {live.version} are kept"
            )
        since = max(each for each in versions if version is None or each <= version)
        return version or since, past[since]


def difference(before: list[str], after: list[str]) -> tuple[list[str], list[str]]:
    """The items that come in, and those that go."""
    old, new = set(before), set(after)
    return [item for item in after if item not in old], [item for item in before if item not in new]
