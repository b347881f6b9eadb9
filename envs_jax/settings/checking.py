"""Turn a mapping into checked settings, or into one message that says what is wrong with it."""

import dataclasses
import difflib
import functools
import inspect
import os
import re
import reprlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
import pydantic

Entry = TypeVar("Entry")
SettingsT = TypeVar("SettingsT", bound="Settings")
# An array of any shape, as a flat tuple.
Numbers = Annotated[tuple[float, ...], pydantic.BeforeValidator(lambda v: np.ravel(v).tolist())]
StepLimit = Annotated[int, pydantic.Field(ge=1, lt=2**31)]
# What is stored in place of a Python object.
OBJECT = "<object>"


class InputError(ValueError):
    """Raised when a user's setting, argument or file is invalid. The message says why."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base class of checked settings. Decorate a subclass with `@dataclass(frozen=True)`.

    A field's annotation gives its type and range, as pydantic reads them, and the string after it
    is its help.
    """

    __pydantic_config__ = pydantic.ConfigDict(allow_inf_nan=False)
    file_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that name a file, of which a run keeps its own copy."""
    code_fields: ClassVar[Mapping[str, type]] = {}
    """The fields that hold an object of the user's or its `module:name`, with the object's type."""

    @classmethod
    def names_a_file(cls, value: Any) -> bool:
        """Whether one of `file_fields` has a path. It may be unset, or hold what the file would."""
        return bool(value) and isinstance(value, str)

    @classmethod
    def copy_of(cls, path: Path) -> bytes:
        """Return the contents of a run's own copy of such a file."""
        return path.read_bytes()

    def resolved(self) -> Self:
        """Check the fields against one another, and return settings with derived fields set."""
        return self

    def as_table(self) -> dict[str, Any]:
        """Return the fields as a dict, from which `build_settings` can rebuild these settings.

        An object in one of `code_fields` cannot be stored, and becomes `OBJECT`.
        """
        return vars(self) | dict.fromkeys(self._objects(), OBJECT)

    @property
    def lacks_an_object(self) -> bool:
        """Whether these are stored settings, with a placeholder where the user's object was."""
        return any(getattr(self, name) == OBJECT for name in self.code_fields)

    def _objects(self) -> dict[str, Any]:
        kinds = self.code_fields.items()
        return {name: one for name, kind in kinds if isinstance(one := getattr(self, name), kind)}

    def amended(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings as a dict, with `changes` applied.

        A subclass also resets the fields that were derived from those that change.
        """
        return self.as_table() | self._objects() | dict(changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OpenSettings(Settings):
    """Any --env.NAME VALUE goes to the environment's constructor, or else into its parameters."""

    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def as_table(self) -> dict[str, Any]:
        """Return a copy of `options`, the dict of unvalidated settings for the environment."""
        return dict(self.options)


def look_up(kind: str, name: Any, known: Mapping[str, Entry]) -> Entry:
    """Return `known[name]`, or raise an InputError that suggests the nearest known name.

    `kind` says in the message what the name is of, such as "environment".
    """
    if not isinstance(name, str) or name not in known:
        raise InputError(f"unknown {kind} {name!r}. {_suggest(str(name), known)}")
    return known[name]


def spelled_as(word: str, known: Collection[str]) -> str:
    """Return the name in `known` that equals `word` but for case and - or _, or else `word`."""
    by_plain = {name.lower().replace("-", "_"): name for name in known}
    return word if word in known else by_plain.get(word.lower().replace("-", "_"), word)


def respelled(table: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Return `table` with each key spelled as in `known`, ignoring letter case and - versus _.

    Unknown keys stay as they are. Two keys for one name raise InputError.
    """
    values = {}
    for key, value in table.items():
        if (name := spelled_as(key, known)) in values:
            raise InputError(f"{name} is given twice, once as {key}")
        values[name] = value
    return values


def field_names(*classes: type[Settings]) -> set[str]:
    """Return the names of all the fields of the given settings classes."""
    return {field.name for cls in classes for field in dataclasses.fields(cls)}


def field_defaults(cls: type[Settings]) -> dict[str, Any]:
    """Return the default values of a settings class by field name, for the fields that have one."""
    defaults = {}
    for field in dataclasses.fields(cls):
        if field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return defaults


def check_settings_class(cls: Any, base: type[Settings]) -> None:
    """Raise InputError unless `cls` is a dataclass derived from `base`, with no field `name`."""
    is_derived = isinstance(cls, type) and issubclass(cls, base)
    # Without the decorator, a subclass's annotations would silently be no fields.
    if not is_derived or (inspect.get_annotations(cls) and "__dataclass_fields__" not in vars(cls)):
        raise InputError(
            f"{getattr(cls, '__name__', cls)} should derive from {base.__name__}, and be decorated "
            "with @dataclass(frozen=True, kw_only=True)"
        )
    if "name" in field_names(cls):
        raise InputError(f"{cls.__name__} cannot have a field called name, which chooses the class")


def checked_tables(what: str, table: Any, nested: bool = False) -> dict[str, Any]:
    """Check that `table` is a mapping of defaults, and return a copy as a dict. None gives {}.

    With `nested`, each value must be such a mapping too. `what` names the argument in an
    InputError.
    """
    if table is None:
        return {}
    if not isinstance(table, Mapping):
        raise InputError(f"{what} = {table!r}: it should be a mapping, shaped like the config file")
    if nested:
        return {name: checked_tables(f"{what}[{name!r}]", inner) for name, inner in table.items()}
    return dict(table)


def build_settings(cls: type[SettingsT], values: Mapping[str, Any], prefix: str = "") -> SettingsT:
    """Build settings of class `cls` from `values`, validated and with derived fields filled in.

    An InputError names the faulty field with `prefix`, such as "env.", before it.
    """
    return check_fields(cls, values, prefix).resolved()


def check_fields(cls: type[SettingsT], values: Mapping[str, Any], prefix: str = "") -> SettingsT:
    """Build settings of class `cls` from `values`, validating each field's type and range.

    Unlike `build_settings`, it neither checks fields against one another nor derives any. An
    InputError names the faulty field with `prefix`, such as "env.", before it.
    """
    if issubclass(cls, OpenSettings):
        for name in ("max_steps_in_episode", "max_episode_steps"):
            limit = values.get(name)
            if limit not in (None, "None") and not (isinstance(limit, int) and 0 < limit < 2**31):
                raise InputError(f"{prefix}{name} = {limit!r}: it should be a whole number above 0")
        return cls(options={name: None if v == "None" else v for name, v in values.items()})
    fields = {prefix + field.name: field for field in dataclasses.fields(cls)}
    for name in values:
        look_up("setting", f"{prefix}{name}", fields)
    values = {name: _as_meant(value) for name, value in values.items()}
    try:
        return type_adapter(cls).validate_python(values)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if first["type"] == "tuple_type":  # one value, where there may be several
            return check_fields(cls, values | {name: [values[name]]}, prefix)
        given = f" = {reprlib.repr(values[name])}" if name in values else ""
        reason = first["msg"].removeprefix("Value error, ")
        reason = re.sub(r"^\w+ should", "it should", reason).replace(" after validation", "")
        if first["type"] == "missing":
            reason = "it has too few values" if name in values else "it has no default, so give one"
        if first["type"] == "literal_error":
            choices = re.findall(r"'(.+?)'", first["ctx"]["expected"])
            if (choice := spelled_as(str(first["input"]), choices)) in choices:
                meant: Any = choice
                if first["loc"][1:]:  # one of several
                    meant = [choice if one == first["input"] else one for one in values[name]]
                return check_fields(cls, values | {name: meant}, prefix)
            reason = f"no such choice. {_suggest(str(first['input']), choices)}"
        raise InputError(f"{prefix}{name}{given}: {reason}") from None


def type_adapter(cls: type) -> pydantic.TypeAdapter:
    """Return pydantic's validator of a class, which takes milliseconds to build and so is kept."""
    return _kept_adapter(cls)


_kept_adapter: Any = functools.cache(pydantic.TypeAdapter)


def _as_meant(value: Any) -> Any:
    """Read "None", since TOML has no null, and a count such as "1e6", which pydantic refuses."""
    if not isinstance(value, str):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if re.fullmatch(r"\d+(\.\d+)?[eE]\d+", value):
        return float(value)
    return None if value.lower() == "none" else value


def _suggest(name: str, known: Collection[str]) -> str:
    # A prefix that all share, such as "agent.", would make any of them look near.
    prefix = name[: name.rfind(".") + 1]
    alike = [one for one in known if one.startswith(prefix)] or known
    by_rest = {one.removeprefix(prefix).lower(): one for one in alike}
    if nearest := difflib.get_close_matches(name.removeprefix(prefix).lower(), by_rest, n=1):
        return f"Did you mean {by_rest[nearest[0]]!r}?"
    return f"Choose from: {', '.join(sorted(alike))}."
