"""The options that apply to the catalogue alone, or to the user features alone."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Text = str | None


class SideOptions(msgspec.Struct, frozen=True, kw_only=True):
    catalogue_column: Annotated[
        dict[str, str], Meta(description="The catalogue's name for a field, as in item=SKU. Repeatable.")
    ] = {}
    catalogue_sheet: Annotated[Text, Meta(description="The sheet to read, if it is a workbook.")] = None
    catalogue_exact_ids: Annotated[
        bool, Meta(description="Take every id as it is, even one that looks damaged or like a total.")
    ] = False
    catalogue_time_zone: Annotated[
        Text, Meta(description="Of its dates that name none, such as Europe/Berlin. By default UTC.")
    ] = None
    catalogue_time_format: Annotated[Text, Meta(description="As --time-format, for the catalogue.")] = None
    catalogue_decimal: Annotated[
        Literal["point", "comma"] | None, Meta(description="As --decimal, for the catalogue.")
    ] = None
    catalogue_separator: Annotated[Text, Meta(description="As --separator, for the catalogue.")] = None
    catalogue_encoding: Annotated[Text, Meta(description="As --encoding, for the catalogue.")] = None
    user_features_column: Annotated[
        dict[str, str], Meta(description="The user features' name for the user, as in user=CustomerID.")
    ] = {}
    user_features_separator: Annotated[Text, Meta(description="As --separator, for user features.")] = None
    user_features_encoding: Annotated[Text, Meta(description="As --encoding, for user features.")] = None


def flags_of(file: Literal["catalogue", "user_features"]) -> tuple[str, ...]:
    """The option that names a file, and those that apply to it alone."""
    return (file, *(name for name in SideOptions.__struct_fields__ if name.startswith(file)))
