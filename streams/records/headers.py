"""The record headers that workers read."""

BACKFILL = "combk.backfill"  # the event is history that is loaded on purpose, and so is never late

# Only on `rekeyed`, where a record follows a sign-in link.
USER = "combk.user"  # the id to fold it under, in place of its own
WINDOW = "combk.served"  # it was on `served`
