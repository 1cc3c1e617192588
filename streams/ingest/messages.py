"""What one partition tells another about a shopper's ids. Each message goes to the partition of its `to`."""

from collections.abc import Iterable, Iterator

import msgspec

from ..state.earnings import Placement
from ..state.ledgers import CREDIT, ENROLMENT, is_ledger
from ..state.users import is_user_state

# It is not UTF-8, so no event that is passed on beside the messages can start with it.
MARK = b"\xffcombk-1"

_RECORD_BYTES = 200_000  # past this a record is closed. With the largest message, it still fits Kafka's limit


class _Message(msgspec.Struct, array_like=True, tag=True):
    to: str


class SignIn(_Message):
    """`to` is an anonymous id, and has signed in as `user`."""

    user: str
    time: float


class Merge(_Message):
    """A history on its way along the links, to the user at their end."""

    path: list[tuple[float, str]]  # the links crossed: the time of each, and the id that it leads from
    aliases: dict[str, str]  # as in an `Account`
    history: bytes | None = None  # a user's stored state
    credits: bytes | None = None  # and their ledgers
    enrolments: bytes | None = None
    placements: list[tuple[Placement, int]] = []  # that the history refers to, and when each was last used

    @property
    def is_loaded(self) -> bool:
        return bool(self.history or self.enrolments)

    @property
    def is_readable(self) -> bool:
        ledgers = (self.credits, CREDIT), (self.enrolments, ENROLMENT)
        whole = all(row is None or is_ledger(row, dtype) for row, dtype in ledgers)
        return bool(self.path) and whole and (self.history is None or is_user_state(self.history))


class Leave(_Message):
    """`alias` has signed in as someone else, and is no longer linked to `user`."""

    alias: str
    user: str


class Unlink(_Message):
    """Remove the link of `to`, if it still names `user`."""

    user: str
    forgotten_at: float | None


class Forget(_Message):
    """An id of this user has been forgotten."""

    time: float
    belated: bool = False  # a sign-in that the `forget` overtook led here, and that may be repeated


Message = SignIn | Merge | Leave | Unlink | Forget

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Message]).decode


def encode_messages(messages: Iterable[Message]) -> Iterator[bytes]:
    """Yield records of many messages each."""
    batch: list[msgspec.Raw] = []
    size = 0
    for message in messages:
        batch.append(raw := msgspec.Raw(_encode(message)))
        if (size := size + len(raw)) >= _RECORD_BYTES:
            yield MARK + _encode(batch)
            batch, size = [], 0
    if batch:
        yield MARK + _encode(batch)


def decode_messages(record: bytes | None) -> list[Message] | None:
    """The messages in a record, or None if it is not one that `encode_messages` made."""
    if not (record and record.startswith(MARK)):
        return None
    try:
        messages = _decode(record[len(MARK) :])
    except (ValueError, RecursionError):
        return None
    return messages if all(each.is_readable for each in messages if isinstance(each, Merge)) else None
