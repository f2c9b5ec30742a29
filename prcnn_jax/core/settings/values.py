"""Checking a setting's value, or reading it from text, by the type of its field."""

import dataclasses
import numbers
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

from prcnn_jax.core.errors import InputError, suggest


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": leaf for key, leaf in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def replace_checked[Settings](settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Nested dataclasses with `values` put in, by dotted name."""
    kinds = _kinds(type(settings))
    for key, value in values.items():
        if key not in kinds:
            raise InputError(f"Unknown setting {key}. {suggest(key, kinds)}")
        try:
            settings = _replace(settings, key, _convert(kinds[key], value))
        except ValueError as expected:
            raise InputError(f"{key}={value}: expected {expected}.") from None
    return settings


def _kinds(section: Any) -> dict[str, Any]:
    return flatten(
        {
            field.name: _kinds(field.type) if dataclasses.is_dataclass(field.type) else field.type
            for field in dataclasses.fields(section)
        }
    )


def _replace(settings: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    value = _replace(getattr(settings, name), rest, value) if rest else value
    return dataclasses.replace(settings, **{name: value})


def _convert(kind: Any, value: Any) -> Any:
    """`value` as a `kind`, or a ValueError that says what was expected."""
    origin, arguments, word = get_origin(kind), get_args(kind), str(value).lower()
    if type(None) in arguments:
        return None if word == "none" else _convert(arguments[0], value)
    if origin is Literal:
        if word not in arguments:
            raise ValueError(f"one of {', '.join(arguments)}")
        return word
    if origin is Annotated:
        number, bounds = _convert(arguments[0], value), arguments[1]
        if not bounds.least <= number <= bounds.most:
            raise ValueError(f"a number from {bounds.least:g} to {bounds.most:g}")
        return number
    if origin is tuple:
        items = (
            value if isinstance(value, list | tuple) and value else word.strip("[](),").split(",")
        )
        return tuple(_convert(arguments[0], item) for item in items)
    if kind is bool:
        if word not in ("true", "false"):
            raise ValueError("true or false")
        return word == "true"
    if kind is str:
        return os.fspath(value)
    try:
        return kind(value if isinstance(value, numbers.Integral) else word)
    except ValueError:
        raise ValueError("a whole number" if kind is int else "a number") from None
