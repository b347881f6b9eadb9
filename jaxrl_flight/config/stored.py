"""Read the settings of a stored run, which may be older than some of today's."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from envs_jax.registry import find_env
from envs_jax.settings import InputError, OpenSettings, Settings, field_defaults
from jaxrl_flight.config.layers import TABLES, overlay
from jaxrl_flight.config.registry import find_agent
from jaxrl_flight.config.run import RunSettings


def lacking(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings missing from an older run's config, at the values it was trained with.

    Tuned defaults must not fill them in: those change from release to release, and a policy that
    was given another activation, say, would act differently.
    """
    stored = overlay(stored)
    names = {table: stored[table].get("name") for table in TABLES}
    absent = _absent(RunSettings, stored, {})
    with suppress(InputError):  # one that is not registered is refused where it is needed
        agent = find_agent(names["agent"])
        absent["agent"] = _absent(agent.settings, stored["agent"], agent.former_values)
    if names["env"]:
        env = find_env(names["env"])
        absent["env"] = _absent(env.settings, stored["env"], env.former_values)
    return absent


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return an older run's config with its missing settings added, as that run had them.

    Today's tuned defaults then cannot apply to it.
    """
    return overlay(lacking(stored), stored)


def _absent(
    settings: type[Settings], table: Mapping[str, Any], former_values: Mapping[str, Any]
) -> dict[str, Any]:
    if settings is OpenSettings:
        return {}
    values = {**field_defaults(settings), **former_values}
    return {name: value for name, value in values.items() if name not in table}


def check_version(source: object, found: object, known: int) -> None:
    """Raise `InputError` if the format version `found` in the file `source` is not `known`."""
    if found != known:
        raise InputError(
            f"{source} has format version {found!r:.20}, and this jaxrl-flight reads version "
            f"{known}. Upgrade jaxrl-flight"
        )
