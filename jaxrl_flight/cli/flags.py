"""Flags for every setting, generated from the settings' classes."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from envs_jax.registry import find_env
from envs_jax.settings import InputError, check_fields, look_up
from jaxrl_flight.config import Config
from jaxrl_flight.config.config import TABLES, with_defaults
from jaxrl_flight.config.registry import find_agent
from jaxrl_flight.config.run import RunSettings

_AS_TYPED = ConstructorRegistry()


@_AS_TYPED.primitive_rule
def _leave_as_text(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    """`Config` reads and checks the text, so a flag and a file get the same answer."""
    if info.type is bool:
        # The flag alone means true.
        return _text_spec("BOOL", "*", lambda words: " ".join(words) or "true")
    if info.type_origin is Literal:
        return _text_spec("{" + ",".join(get_args(info.type)) + "}", 1, " ".join)
    return (
        _text_spec(info.type.__name__.upper(), 1, " ".join) if info.type in (int, float) else None
    )


def _text_spec(
    metavar: str, nargs: int | Literal["*"], read: Callable[[list[str]], str]
) -> PrimitiveConstructorSpec:
    return PrimitiveConstructorSpec(
        nargs=nargs,
        metavar=metavar,
        instance_from_str=read,
        is_instance=lambda value: isinstance(value, int | float | str),
        str_from_instance=lambda value: [str(value)],
    )


def parse_settings(
    arguments: Sequence[str], below: Mapping[str, Any], prog: str, description: str
) -> Config:
    """The flags in `arguments`, over the settings in `below`, over the tuned defaults."""
    values = with_defaults(below)
    tables = {table: values.pop(table) for table in TABLES}
    names = {table: tables[table].pop("name") for table in TABLES}
    classes = {"agent": find_agent(names["agent"]).settings, "env": find_env(names["env"]).settings}
    flags = dataclasses.make_dataclass(
        "Flags", classes.items(), bases=(RunSettings,), frozen=True, kw_only=True
    )
    defaults = flags(
        **vars(check_fields(RunSettings, values)),
        **{table: check_fields(classes[table], tables[table], f"{table}.") for table in TABLES},
    )
    parsed, unknown = tyro.cli(
        flags,
        args=arguments,
        default=defaults,
        prog=prog,
        description=description,
        registry=_AS_TYPED,
        config=(tyro.conf.FlagConversionOff,),
        return_unknown_args=True,
    )
    if unknown:
        _refuse(unknown[0], defaults)
    values = dataclasses.asdict(parsed)
    return Config(**values | {table: values[table] | {"name": names[table]} for table in TABLES})


def _refuse(word: str, defaults: Any) -> None:
    if word.startswith("-"):
        names = [*vars(defaults), "out", "config", "resume"]
        names += [f"{table}.{name}" for table in TABLES for name in vars(getattr(defaults, table))]
        flags = dict.fromkeys(f"--{name.replace('_', '-')}" for name in names)
        look_up("flag", word.partition("=")[0], flags)
    raise InputError(f"{word!r} belongs to no flag")
