"""The options of the commands that steer a shelf."""

from contextlib import suppress

import click

from ...streams.records.shelves import DEFAULT_SHELF
from ...streams.records.times import MAX_TIME, seconds


def _default_author() -> str:
    from ...streams.admin.revising import default_author

    return default_author()


class TimeType(click.ParamType):
    name = "time"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        time = -1.0
        with suppress(ValueError):
            time = seconds(str(value))
        if not 0 <= time <= MAX_TIME:
            self.fail(f"{value!r} is not a time: write it as 2027-01-09T08:00+01:00", param, ctx)
        return time


shelf_option = click.option("--shelf", default=DEFAULT_SHELF, show_default=True, help="The shelf's name.")
author_option = click.option(
    "--author",
    default=_default_author,
    help="Who makes the change, for `combk history`. [default: your login]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
