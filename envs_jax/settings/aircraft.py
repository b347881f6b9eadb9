"""Settings of the `aircraft` environment."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from envs_jax.settings.disturbances import DisturbanceSettings, Range

FRAMES_PER_S = 120
FaultKind = Literal["weakened", "jammed", "engine-out"]


def is_a_path(model: str | Path) -> bool:
    """Whether an aircraft is given as a file or a folder, and not as one of JSBSim's by name."""
    return (
        isinstance(model, Path) or Path(model).suffix.lower() == ".xml" or Path(model).name != model
    )


def _as_pairs(given: Any) -> Any:
    return [f"{name}={one}" for name, one in given.items()] if isinstance(given, Mapping) else given


def _with_numbers(pairs: tuple[str, ...]) -> tuple[str, ...]:
    try:
        for pair in pairs:
            float(pair.partition("=")[2])
    except ValueError:
        raise ValueError("each should be NAME=NUMBER, such as fcs/flap-cmd-norm=0.5") from None
    return pairs


def _in_whole_frames(dt_s: float) -> float:
    frames = round(dt_s * FRAMES_PER_S)
    if not frames or abs(dt_s * FRAMES_PER_S - frames) > 0.02:
        raise ValueError("it should be a whole number of frames of 1/120 s, such as 0.025 or 0.05")
    return frames / FRAMES_PER_S


@dataclass(frozen=True, kw_only=True)
class AircraftSettings(DisturbanceSettings):
    """Track pitch, roll, sideslip and airspeed with a JSBSim aircraft, over its envelope."""

    file_fields: ClassVar = ("model",)

    model: Annotated[str, BeforeValidator(lambda given: str(given))] = "737"
    """The name of an aircraft that comes with JSBSim, or the path of an aircraft file."""
    properties: Annotated[
        tuple[str, ...], BeforeValidator(_as_pairs), AfterValidator(_with_numbers)
    ] = ()
    """Properties to hold at a value, as in fcs/flap-cmd-norm=0.5 gear/gear-cmd-norm=1."""
    altitude_ft: Range | None = None
    """The envelope's lowest and highest altitude. None: found by trimming."""
    airspeed_kt: Range | None = None
    """Its lowest and highest calibrated airspeed. None: found by trimming, at each altitude."""
    dt: Annotated[float, Field(gt=0, le=0.1), AfterValidator(_in_whole_frames)] = 0.025
    """The controller's sample time in s, a whole number of frames of 1/120 s."""
    episode_s: Annotated[float, Field(ge=1, le=600)] = 20.0
    """The length of an episode."""
    lag_s: Annotated[float, Field(ge=0.001, le=2)] = 0.05
    """The time constant of the actuator before each command property."""
    rate_limit_per_s: PositiveFloat = 3.0
    """Each actuator's rate limit. A surface's command runs from -1 to 1."""
    mass_error: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Each episode multiplies the mass and the inertia by 1 + U(±this)."""
    cg_error: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Each episode moves the centre of gravity by U(±this) chords."""
    fault_kinds: Annotated[tuple[FaultKind, ...], Field(min_length=1)] = ("weakened",)
    """What a fault may be: a surface that is weakened by the other fault settings, one that jams,
    or an engine that gives no thrust."""
    max_alpha_deg: Annotated[float, Field(gt=0, le=60)] | None = None
    """The limit on the angle of attack. None: 85 % of that at which the lift peaks."""
    min_load_factor: Annotated[float, Field(le=0.5)] = -1.0
    """The lower limit on the load factor."""
    max_load_factor: Annotated[float, Field(ge=1.5)] = 2.5
    """The upper limit on the load factor."""
    largest_pitch_step_deg: Annotated[NonNegativeFloat, Field(le=20)] = 4.0
    """The largest sudden change of the pitch command. Smooth ones are larger at high speed."""
    largest_roll_deg: Annotated[NonNegativeFloat, Field(le=60)] = 40.0
    """The largest roll command."""

    @classmethod
    def names_a_file(cls, value: Any) -> bool:
        """Whether the `model` is a path, and not the name of one of JSBSim's aircraft."""
        return super().names_a_file(value) and is_a_path(value)

    @classmethod
    def copy_of(cls, path: Path) -> bytes:
        """Return the aircraft as one file, with the engines and systems that it includes."""
        return bytes(pkgutil.resolve_name("envs_jax.aircraft.compiler.document:as_one_file")(path))

    @property
    def held_properties(self) -> dict[str, float]:
        """The values of `properties` by name."""
        return {
            name: float(one) for name, _, one in (pair.partition("=") for pair in self.properties)
        }
