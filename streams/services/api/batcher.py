"""Makes the windows of requests that arrive together in one call, which costs a fifth as much for each."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field

from ...serving.policies import Policy, Users, window_items


@dataclass
class _Batch:
    policy: Policy
    users: list[str] = field(default_factory=list)
    states: list[bytes | None] = field(default_factory=list)
    replies: list[asyncio.Future[list[str]]] = field(default_factory=list)


class WindowBatcher:
    """No request waits for others to come. Those that came while the last batch was made form the next."""

    def __init__(self) -> None:
        self._batches: dict[Hashable, _Batch] = {}

    def window(
        self, key: Hashable, policy: Policy, user: str, state: bytes | None
    ) -> asyncio.Future[list[str]]:
        """Requests with the same `key` must have equal policies."""
        loop = asyncio.get_running_loop()
        if (batch := self._batches.get(key)) is None:
            self._batches[key] = batch = _Batch(policy)
            loop.call_soon(self._serve, key)
        batch.users.append(user)
        batch.states.append(state)
        batch.replies.append(reply := loop.create_future())
        return reply

    def _serve(self, key: Hashable) -> None:
        batch = self._batches.pop(key)
        try:
            windows = window_items(batch.policy, Users.of(batch.users, batch.states))
        except Exception as error:
            for reply in batch.replies:
                if not reply.cancelled():
                    reply.set_exception(error)
            return
        for reply, items in zip(batch.replies, windows, strict=True):
            if not reply.cancelled():
                reply.set_result(items)
