"""What a controller must achieve, as the user states it in a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field

from envs_jax.settings import InputError, Settings, check_fields, field_names, respelled
from envs_jax.user_files import listed, print_what_was_read, read_toml

if TYPE_CHECKING:
    from envs_jax.tracking.model import Model

MAX_BYTES = 2**20

# One number for all, or one for each output or input.
Limit = Annotated[tuple[float, ...], Field(min_length=1)] | None
# These are of the whole loop, and not of a signal.
SINGLE_VALUED = (
    "min_disk_margin_db",
    "max_failure_percent",
    "max_step_oscillation_percent",
    "max_state_limit_violation_percent",
)
_LOOPS, _OUTPUTS = (
    ("elevator", "aileron", "rudder", "throttle"),
    ("pitch", "roll", "sideslip", "airspeed"),
)
# Those that the flight report tests, with the signals that may each have a value.
IN_FLIGHT_REPORT = {
    "min_gain_margin_db": _LOOPS,
    "min_phase_margin_deg": _LOOPS,
    "min_delay_margin_s": _LOOPS,
    "min_disk_margin_db": (),
    "max_static_error": _OUTPUTS,
    "max_sideslip_deg": (),
    "max_failure_percent": (),
    "max_mean_error": _OUTPUTS,
    "max_activity_per_s": _LOOPS,
    "max_state_limit_violation_percent": (),
}


@dataclass(frozen=True, kw_only=True)
class Requirements(Settings):
    """The user's pass or fail limits on a controller's margins and tracking metrics.

    Each field is `min_` or `max_` before a metric's name in report.json, and holds one value for
    all signals or one for each.
    """

    min_gain_margin_db: Limit = None
    min_phase_margin_deg: Limit = None
    min_delay_margin_s: Limit = None
    min_disk_margin_db: Limit = None
    max_failure_percent: Limit = None
    max_mean_error: Limit = None
    max_worst_mean_error: Limit = None
    max_worst_rms_error: Limit = None
    max_activity_per_s: Limit = None
    max_overshoot_percent: Limit = None
    max_settling_time_s: Limit = None
    max_static_error: Limit = None
    max_static_error_after_fault: Limit = None
    max_step_oscillation_percent: Limit = None
    max_disturbance_peak: Limit = None
    max_recovery_time_s: Limit = None
    max_state_limit_violation_percent: Limit = None
    max_sideslip_deg: Limit = None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read requirements from a TOML file. Raises InputError if they are invalid."""
        table = read_toml(path, MAX_BYTES)
        try:
            return cls.from_table(table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        """Check a mapping from names to limits. Raises InputError if it is invalid or empty."""
        values = respelled(table, field_names(cls))
        if flags := [name for name, value in values.items() if isinstance(value, bool)]:
            raise InputError(f"{flags[0]} should be a number")
        requirements = check_fields(cls, values)
        if not requirements.limits:
            raise InputError("it states no requirement, such as min_gain_margin_db = 6")
        return requirements

    def print_as_read_from(self, path: object) -> None:
        """Print each requirement, so that the user can see how their file was understood."""
        print_what_was_read(
            path,
            *(
                f"{name} = {', '.join(f'{one:g}' for one in limit)}"
                for name, limit in self.limits.items()
            ),
        )

    @property
    def limits(self) -> dict[str, tuple[float, ...]]:
        """The limit values of each requirement that is set, by the requirement's name."""
        return {name: limit for name, limit in vars(self).items() if limit is not None}

    def over(self, defaults: "Requirements") -> Self:
        """Return these requirements, with those of `defaults` for the names that they leave out."""
        return type(self)(**defaults.limits | self.limits)

    def check_suits(self, env: Any) -> None:
        """Raise InputError unless the environment's tracking or flight report can test these."""
        if getattr(env, "default_report", None) == "flight":
            self.check_fits_flight_report()
        elif model := getattr(env, "model", None):
            self.check_fits(model)

    def check_fits_flight_report(self) -> None:
        """Raise InputError for one that the flight report lacks, or that has too many values."""
        for name, limit in self.limits.items():
            if name not in IN_FLIGHT_REPORT:
                raise InputError(
                    f"{name} is not among the flight tests. These are: {listed(IN_FLIGHT_REPORT)}"
                )
            signals = IN_FLIGHT_REPORT[name]
            if len(limit) not in (1, len(signals)):
                each = f", or one each for {listed(signals)}" if signals else ""
                raise InputError(f"{name} has {len(limit)} values. Give one{each}")

    def check_fits(self, model: "Model") -> None:
        """Raise InputError unless the plant has what each requirement is about.

        A requirement has one value, or one for each of the plant's inputs or outputs.
        """
        inputs, outputs = len(model.inputs), len(model.outputs)
        if self.max_sideslip_deg:
            raise InputError(
                "max_sideslip_deg is for the flight tests, and this plant has no sideslip"
            )
        if self.max_state_limit_violation_percent and not model.state_limits:
            raise InputError(
                "max_state_limit_violation_percent needs state_limits, and the plant has none"
            )
        for name, limit in self.limits.items():
            if name in SINGLE_VALUED and len(limit) > 1:
                raise InputError(f"{name} has {len(limit)} values. Give one, for the whole loop")
            count = inputs if "margin" in name or "activity" in name else outputs
            if len(limit) not in (1, count):
                raise InputError(
                    f"{name} has {len(limit)} values. Give one, or one for each signal"
                )
