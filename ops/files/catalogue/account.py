"""Says how a catalogue file was understood."""

import msgspec


class Account(msgspec.Struct, kw_only=True):
    items: int

    def lines(self) -> list[str]:
        """A headline, and then a line for each thing that was understood, ignored or dropped."""
        return [f"{self.items:,} items"]
