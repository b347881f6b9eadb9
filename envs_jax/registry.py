"""Environments by name. A name resolves to its `EnvSpec` without importing JAX or the dynamics."""

import functools
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any, NoReturn

from envs_jax.settings import (
    InputError,
    OpenSettings,
    Settings,
    build_settings,
    check_settings_class,
    checked_tables,
    look_up,
)
from envs_jax.settings.aircraft import AircraftSettings
from envs_jax.settings.awake import RULES, AwakeSettings
from envs_jax.settings.b747 import B747Settings
from envs_jax.settings.climb import ClimbSettings
from envs_jax.settings.features import FourRoomsSettings, ReacherSettings
from envs_jax.settings.linear import LinearSettings
from envs_jax.settings.nonlinear import NonlinearSettings
from envs_jax.settings.offline import OfflineSettings
from envs_jax.settings.soccer import SoccerSettings

ENTRY_POINT_GROUP = "envs_jax.environments"
_built: set[str] = set()


@dataclass(frozen=True)
class EnvSpec:
    """An environment's registry entry: its settings class, factory and training defaults.

    `register_env` makes one.
    """

    settings: type[Settings]
    """The dataclass whose fields are the `--env.NAME` flags. `OpenSettings` takes any."""
    factory: str | Callable[..., Any]
    """Builds (env, params) from the settings. A family's takes the name and the options."""
    summary: str = ""
    """One line for `jaxrl-flight list`."""
    on_host: bool = False
    """Whether JAX cannot trace the environment, so that the factory gives a Gymnasium one."""
    always_players: bool = False
    """Whether the environment is always multi-agent, and so has no Gymnasium version."""
    report: Any = None
    """What `evaluate` adds for it: the name of a built-in suite, a suite, or `module:suite`."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for training any agent on it, shaped like the config file."""
    tuned: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further defaults of that shape, by the agent's name."""
    like: str | None = None
    """Another environment, whose defaults and tuned defaults lie under these."""
    default_agent: str | None = None
    """The agent that trains on it, and on those that are `like` it, if the user names none."""
    test_conditions: Mapping[str, Any] | None = None
    """The disturbance settings that `evaluate` tests under. None: those of training."""
    task_sequence: Mapping[str, Any] = field(default_factory=dict)
    """The run settings of its standard sequence of tasks, which transfer agents train on."""
    dependents: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a setting, those derived from it. Their stored values are dropped when it changes."""
    former_values: Mapping[str, Any] = field(default_factory=dict)
    """What a setting was in effect in runs that predate it, where that is not its default."""
    derived_sample_time: str | None = None
    """The setting for a sample time that is otherwise derived from the plant."""
    built_in: bool = True
    """False for a user's, which is checked against the gymnax interface when it is built."""


_ROUGH_FLIGHT = {"model_error": 0.2, "mass_error": 0.1, "cg_error": 0.03}
ENVIRONMENTS = {
    "b747": EnvSpec(
        B747Settings,
        "envs_jax.b747:build",
        "pitch tracking with a Boeing 747",
        report="pitch",
        defaults={
            "env": {
                "turbulence_m_per_s": (0.0, 3.0),
                "delay_s": (0.0, 0.06),
                "model_error": 0.3,
                "sensor_noise": 0.001,
                "fault_share": 0.5,
                "fault_lost_rate": 0.2,
            }
        },
        test_conditions={"turbulence_m_per_s": 3.0, "delay_s": 0.04, "model_error": 0.3},
    ),
    "linear": EnvSpec(
        LinearSettings,
        "envs_jax.linear.env:build",
        "tracking with your own state-space model",
        report="tracking",
        default_agent="apg",
        defaults={
            "env": {
                "fault_share": 0.3,
                "fault_lost_effect": 0.2,
                "fault_offset": 0.1,
                "fault_lost_rate": 0.2,
            },
            "agent": {"gamma": 0.9},  # its sample time is chosen for this horizon
        },
        former_values={"legacy_reading": True},
        derived_sample_time="dt",
    ),
    "nonlinear": EnvSpec(
        NonlinearSettings,
        "envs_jax.nonlinear.env:build",
        "tracking with your own equations",
        report="tracking",
        like="linear",
        defaults={"agent": {"odd_policy": False}},  # going up does not mirror going down
        derived_sample_time="dt",
    ),
    "aircraft": EnvSpec(
        AircraftSettings,
        "envs_jax.aircraft.env:build",
        "attitude and airspeed of any JSBSim aircraft, over its envelope",
        report="flight",
        default_agent="apg",
        defaults={
            "env": _ROUGH_FLIGHT | {"turbulence_m_per_s": (0.0, 3.0), "delay_s": (0.0, 0.025)}
        },
        test_conditions=_ROUGH_FLIGHT | {"turbulence_m_per_s": 3.0, "delay_s": 0.025},
    ),
    "climb": EnvSpec(
        ClimbSettings,
        "envs_jax.climb:build",
        "a steep climb near the stall, in turbulence",
        # The checkpoint with the best mean return would be the least cautious one.
        defaults={"num_evaluations": 1, "eval_episodes": 2000, "agent": {"gamma": 0.97}},
    ),
    "awake": EnvSpec(
        AwakeSettings,
        "envs_jax.awake:build",
        "steering a beam through a transfer line",
        report="steering",
        dependents={"rules": tuple(RULES["default"])},
        former_values={"legacy_reading": True},
    ),
    "four-rooms": EnvSpec(
        FourRoomsSettings,
        "envs_jax.four_rooms:build",
        "a grid whose objects' worth changes",
        defaults={"task_low": (-1.0, -1.0, -1.0, 1.0)},  # the goal is always worth 1
        task_sequence={"num_tasks": 20},
    ),
    "reacher": EnvSpec(
        ReacherSettings,
        "envs_jax.reacher:build",
        "an arm among four targets",
        task_sequence={"tasks": ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1))},
    ),
    "soccer": EnvSpec(
        SoccerSettings, "envs_jax.soccer:build", "a game of two players", always_players=True
    ),
}
OFFLINE = "offline"
FAMILIES = {
    OFFLINE: EnvSpec(
        OfflineSettings,
        "envs_jax.registry:refuse_offline",
        "none: learn from --data alone",
        defaults={"total_steps": 0, "eval_episodes": 0},
    ),
    "ID": EnvSpec(
        OpenSettings, "envs_jax.adapters.gymnax_envs:from_id", "any gymnax id, such as Pendulum-v1"
    ),
    "brax:NAME": EnvSpec(
        OpenSettings,
        "envs_jax.adapters.brax_envs:from_name",
        "brax, such as brax:hopper",
        # Its steps are slow and its episodes long, so 256 would take far longer than training.
        defaults={"eval_episodes": 16},
    ),
    "gymnasium:ID": EnvSpec(
        OpenSettings,
        "envs_jax.adapters.gymnasium_envs:from_id",
        "a simulator or a real machine, stepped on the host",
        on_host=True,
        # A real machine is one machine, and none of its transitions should be overwritten.
        defaults={"num_envs": 1, "agent": {"replay_capacity": 1_000_000}},
    ),
    "module:factory": EnvSpec(
        OpenSettings, "envs_jax.adapters.gymnax_envs:from_factory", "your own gymnax environment"
    ),
}


def register_env(
    name: str,
    factory: str | Callable[..., Any],
    settings: type[Settings] | None = None,
    *,
    summary: str = "",
    defaults: Mapping[str, Any] | None = None,
    tuned: Mapping[str, Mapping[str, Any]] | None = None,
    like: str | None = None,
    report: Any = None,
    test_conditions: Mapping[str, Any] | None = None,
) -> None:
    """Make a gymnax environment available by name. Registering one of your own again replaces it.

    Args:
        name: What `make`, `Config(env=...)` and `--env` call it.
        factory: Returns a gymnax environment, or (env, params). It is called with the checked
            `settings`, or without those with each `--env.NAME` as a keyword. As a
            `module:callable`, it is imported only when it is used.
        settings: A frozen dataclass that derives from `Settings`. Its fields become the flags
            `--env.NAME`, and their docstrings the help.
        summary: One line for `jaxrl-flight list`.
        defaults: Defaults for training any agent on it, shaped like the config file. An agent
            ignores the settings that it lacks.
        tuned: Further defaults of that shape, by the agent's name.
        like: A registered environment whose defaults, and those that agents have tuned for it, lie
            under these, and whose default agent this one gets. `linear` suits any plant from
            `envs_jax.tracking.tracking_env`.
        report: What `evaluate` adds for it: the name of a built-in suite, a suite, or
            `module:suite`.
        test_conditions: The disturbance settings that `evaluate` tests under, in place of those
            of training.

    Example:
        >>> register_env("my-pendulum", "gymnax.environments:Pendulum", defaults={"num_envs": 8})

    Raises:
        InputError: The name is taken by one of ours, or an argument is of the wrong kind.
    """
    if not isinstance(name, str) or not name or ":" in name:
        raise InputError(f"{name!r} cannot name an environment: give a word without a colon")
    if name in FAMILIES or (name in ENVIRONMENTS and ENVIRONMENTS[name].built_in):
        raise InputError(f"{name!r} is a built-in environment. Register yours under another name")
    if not (callable(factory) or (isinstance(factory, str) and ":" in factory)):
        raise InputError(f"the factory of {name} should be a function, or its module:name")
    if settings is not None:
        check_settings_class(settings, Settings)
    base = None if like is None else look_up("environment", like, ENVIRONMENTS)
    ENVIRONMENTS[name] = EnvSpec(
        settings or OpenSettings,
        factory,
        summary,
        report=report,
        defaults=checked_tables("defaults", defaults),
        tuned=checked_tables("tuned", tuned, nested=True),
        like=like,
        test_conditions=test_conditions,
        derived_sample_time=base.derived_sample_time if base else None,
        built_in=False,
    )


def all_envs() -> dict[str, EnvSpec]:
    """Return the spec of every registered environment by name, installed plug-ins included."""
    load_entry_points(ENTRY_POINT_GROUP)
    return ENVIRONMENTS


def load_entry_points(group: str) -> None:
    """Import the modules that installed packages list under an entry-point group."""
    for entry_point in _entry_points(group, tuple(sys.path)):
        entry_point.load()


@functools.cache
def _entry_points(group: str, search_path: tuple[str, ...]) -> Sequence[Any]:
    """Scanning the installed packages is slow, so it is done once for each `sys.path`."""
    return tuple(entry_points(group=group))


def find_env(name: str) -> EnvSpec:
    """Return the `EnvSpec` of a registered environment, or else the generic one for such a name.

    The generic specs are for gymnax ids, `brax:NAME`, `gymnasium:ID` and `module:factory`. Whether
    such an environment exists is known only when it is built. So a stored run whose environment is
    not registered keeps its settings, unchecked, and its policy still loads.
    """
    if not isinstance(name, str):
        raise InputError(f"env.name = {name!r}: it should be a name")
    if name == OFFLINE:
        return FAMILIES[OFFLINE]
    if ":" not in name:
        return ENVIRONMENTS.get(name) or all_envs().get(name, FAMILIES["ID"])
    prefix = name.partition(":")[0]
    by_prefix = {"brax": "brax:NAME", "gymnasium": "gymnasium:ID"}
    return FAMILIES[by_prefix.get(prefix, "module:factory")]


def refuse_offline(settings: OfflineSettings) -> NoReturn:
    """Raise InputError, as the factory of `offline` runs, which have no environment to build."""
    raise InputError("a run from logged data alone has no environment to play in. Give an --env")


def make(name: str, /, **settings: Any) -> tuple[Any, Any]:
    """Build a gymnax environment and its parameters.

    Args:
        name: A registered name, a gymnax id, `brax:NAME` or `module:factory`.
        **settings: Declared ones are checked. Others go to the constructor, or else into the
            parameters.

    Example:
        >>> env, params = make("b747", dt=0.02)

    Raises:
        InputError: The name or a setting is unknown, or a value is out of range.
    """
    spec = find_env(name)
    if spec.on_host:
        raise InputError(f"{name} cannot be traced. Build it with gymnasium.make")
    return build(name, build_settings(spec.settings, settings))


def was_built(name: str) -> bool:
    """Whether this process has already built an environment of this name."""
    return name in _built


def build(name: str, settings: Settings) -> Any:
    """Build the environment `name` from settings that are already validated.

    Returns (env, params), or for a `gymnasium:ID` the Gymnasium environment alone.
    """
    spec = find_env(name)
    _built.add(name)
    if not spec.built_in:
        adapt = pkgutil.resolve_name("envs_jax.adapters.gymnax_envs:from_registered")
        return adapt(name, spec.factory, settings)
    factory = pkgutil.resolve_name(str(spec.factory))
    if isinstance(settings, OpenSettings):
        return factory(name, settings.options)
    return factory(settings)
