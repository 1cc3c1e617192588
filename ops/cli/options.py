"""Turns a typed settings record into command-line options."""

import functools
import re
import typing
from collections.abc import Callable, Mapping
from typing import Any

import click
import msgspec
from click.core import ParameterSource
from msgspec import inspect

from ...streams.records.times import duration, spell


class DurationType(click.ParamType):
    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return duration(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


class _Pairs(click.Option):
    """A repeatable NAME=VALUE flag. A variable separates the pairs with commas; TOML may give a table.

    The values of a name that is given twice become alternatives, as in `item=product_id|SKU`.
    """

    def type_cast_value(self, ctx: click.Context, value: Any) -> dict[str, str]:
        if isinstance(value, dict):
            return {name: str(each) for name, each in value.items()}
        pairs: dict[str, str] = {}
        for pair in dict.fromkeys(value or ()):
            name, equals, text = pair.partition("=")
            if not equals:
                raise click.BadParameter(f"{pair!r} is not NAME=VALUE", ctx, self)
            pairs[name] = f"{pairs[name]}|{text}" if name in pairs else text
        return pairs

    def value_from_envvar(self, ctx: click.Context) -> Any:
        text = self.resolve_envvar_value(ctx)
        return text.split(",") if text else None


def options(
    record: type[msgspec.Struct], argument: str, only: tuple[str, ...] | None = None, **defaults: object
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command a flag for each field of `record`, and pass it the checked record as `argument`."""
    fields = [field for field in _fields(record) if only is None or field.name in only]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def collect(**arguments: Any) -> Any:
            values = {field.name: arguments.pop(field.name) for field in fields}
            return command(**arguments, **{argument: _check(record, values)})

        decorated: Callable[..., Any] = collect
        for field in reversed(fields):
            default = None if field.default is msgspec.NODEFAULT else field.default
            decorated = _option(field.name, field.type, defaults.get(field.name, default))(decorated)
        return decorated

    return decorate


def given(*records: msgspec.Struct, source: ParameterSource | None = None) -> dict[str, Any]:
    """The values in the records that the user gave, by flag, variable or file, or by one `source`."""
    source_of = click.get_current_context().get_parameter_source
    sources = {source} if source else set(ParameterSource) - {ParameterSource.DEFAULT}
    return {name: value for name, value in _values(*records).items() if source_of(name) in sources}


def _fields(record: type[msgspec.Struct]) -> list[msgspec.structs.FieldInfo]:
    """A record's fields, or those of the records in it."""
    fields = msgspec.structs.fields(record)
    return [each for field in fields for each in (_fields(field.type) if _is_record(field.type) else [field])]


def _values(*records: msgspec.Struct) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in (pair for record in records for pair in msgspec.structs.asdict(record).items()):
        values |= _values(value) if isinstance(value, msgspec.Struct) else {name: value}
    return values


def _is_record(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _check(record: type[msgspec.Struct], values: dict[str, Any]) -> msgspec.Struct:
    fields = msgspec.structs.fields(record)
    if any(_is_record(field.type) for field in fields):
        return record(*(_check(field.type, values) for field in fields))
    try:
        return msgspec.convert(values, record)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        name = re.split(r"\W", place)[0]
        raise click.UsageError(f"{_flag(name)} {values[name]}: {problem}" if name else problem) from None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option(name: str, annotation: Any, default: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    notes = [note.description for note in typing.get_args(annotation) if isinstance(note, msgspec.Meta)]
    option = functools.partial(click.option, help=next(filter(None, notes), None))
    kind, timed = inspect.type_info(annotation), False
    while isinstance(kind, inspect.Metadata | inspect.UnionType):  # down to the bare type, past `| None`
        timed |= isinstance(kind, inspect.Metadata) and bool(kind.extra and kind.extra.get("duration"))
        kind = kind.type if isinstance(kind, inspect.Metadata) else kind.types[0]
    if isinstance(kind, inspect.DictType):
        return option(_flag(name), cls=_Pairs, multiple=True, default=(), metavar="NAME=VALUE")
    if isinstance(kind, inspect.BoolType):
        return option(_flag(name), is_flag=True)
    parse: Any = {inspect.IntType: int, inspect.FloatType: float}.get(type(kind), str)
    if isinstance(kind, inspect.LiteralType):
        parse = click.Choice(kind.values)
    if timed:
        parse, default = DurationType(), default and spell(default)
    return option(_flag(name), type=parse, default=default, show_default=True)


def as_variables(values: Mapping[str, Any]) -> dict[str, str]:
    """Spell settings as the `COMBK_*` variables that give them to another command."""
    return {
        f"COMBK_{name.upper()}": ",".join(map("=".join, value.items()))
        if isinstance(value, dict)
        else str(value)
        for name, value in values.items()
        if value is not None
    }
