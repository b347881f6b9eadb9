"""An aircraft as pure functions of its state."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.aircraft.compiler.document import aircraft_file, read_aircraft
from envs_jax.aircraft.compiler.equations import SURFACES, Equations, trace_aircraft
from envs_jax.aircraft.compiler.expressions import Program
from envs_jax.aircraft.compiler.properties import FRAME_S, canonical
from envs_jax.aircraft.linearisation import LinearAircraft, linearise
from envs_jax.aircraft.trim import TrimError, Trimmer
from envs_jax.settings import InputError, look_up

State = dict[str, Any]
"""The rigid body, the models' memory and the last commands, as scalars by name."""


class Aircraft:
    """A JSBSim aircraft with six degrees of freedom, over a flat Earth. See `load_aircraft`.

    `step` and `read` are pure, and work under `jit`, `vmap` and `grad`.
    """

    dt_s = FRAME_S
    """The length of a frame."""

    def __init__(self, name: str, path: Path, equations: Equations) -> None:
        self.name, self.path, self.equations = name, path, equations
        self._reader: Callable[[str], Program] = cache(
            lambda name: Program({name: equations.properties[name]}, ())
        )

    def __repr__(self) -> str:
        return f"Aircraft({self.name!r}, engines={len(self.equations.throttles)})"

    @property
    def command_names(self) -> tuple[str, ...]:
        """The properties that command the elevator, the aileron, the rudder and each throttle."""
        return (*SURFACES, *self.equations.throttles)

    @property
    def property_names(self) -> list[str]:
        """All that `read` knows."""
        return sorted(self.equations.properties)

    @cached_property
    def trimmer(self) -> Trimmer:
        """Trims at many points at once, in NumPy."""
        return Trimmer(self.equations)

    def trim(
        self, altitude_ft: float, airspeed_kt: float, climb_deg: float = 0.0
    ) -> tuple[State, dict[str, jax.Array]]:
        """Return the state and the commands of straight, steady flight without sideslip.

        `airspeed_kt` is calibrated. A piston engine's mixture is leaned for this altitude, and an
        aircraft without engines glides.

        Raises:
            TrimError: There is no such flight. The message says which limit stops it.
        """
        trimmed = self._trimmed(altitude_ft, airspeed_kt, climb_deg)
        state = {name: jnp.asarray(one) for name, one in trimmed.items()}
        return state, {name: state[name] for name in self.command_names}

    def linearise(self, altitude_ft: float, airspeed_kt: float) -> LinearAircraft:
        """Return the continuous linear model about level flight, with its modes by name."""
        return linearise(self.equations, self._trimmed(altitude_ft, airspeed_kt, 0.0), self.name)

    def step(self, state: State, commands: Mapping[str, Any]) -> State:
        """Return the state one frame of 1/120 s later, as JSBSim has it after one `run`.

        `commands` has any of `command_names`, or a piston engine's mixture. The others keep their
        values. As in JSBSim, a command moves the surfaces in this frame, and the body in the next.
        """
        levers = {canonical(name): name for name in self.equations.levers}
        given = {look_up("command", canonical(name), levers): one for name, one in commands.items()}
        return self._step(state, given)

    def read(self, state: State, name: str) -> Any:
        """Return a property by JSBSim's name and in its units. `state` may be a batch."""
        look_up("property", name := canonical(name), self.equations.properties)
        like = state[SURFACES[0]]
        if any(isinstance(one, jax.core.Tracer) for one in state.values()):
            return self._reader(name)(state, jnp)[name] + jnp.zeros_like(like)
        on_host = {key: np.asarray(one, float) for key, one in state.items()}
        return (self._reader(name)(on_host, np)[name] + np.zeros(np.shape(like))).astype(like.dtype)

    @cached_property
    def _step(self) -> Callable[[State, State], State]:
        frame = Program(self.equations.following, ())

        def step(state: State, commands: State) -> State:
            after = state | frame(state, jnp) | commands
            return {
                name: jnp.broadcast_to(jnp.asarray(after[name], one.dtype), one.shape)
                for name, one in state.items()
            }

        return jax.jit(step)

    def _trimmed(self, altitude_ft: float, airspeed_kt: float, climb_deg: float) -> State:
        if np.ndim(altitude_ft) or np.ndim(airspeed_kt) or np.ndim(climb_deg):
            raise InputError("trim takes one altitude and one airspeed. For many, call `trimmer`")
        found = self.trimmer(altitude_ft, airspeed_kt, np.radians(climb_deg)).at(0)
        if found.obstacles:
            raise TrimError.at(self.name, altitude_ft, airspeed_kt, str(found.obstacles))
        return found.state


def load_aircraft(model: str | Path, properties: Mapping[str, float] | None = None) -> Aircraft:
    """Read a JSBSim aircraft file, and return it as a differentiable model in JAX.

    Args:
        model: The name of an aircraft that comes with JSBSim, or the path of a file.
        properties: Values to hold properties at, such as {"fcs/flap-cmd-norm": 0.5}. Otherwise the
            gear is up, propellers are governed to their highest speed, and other commands are 0.

    Example:
        >>> aircraft = load_aircraft("737")
        >>> state, commands = aircraft.trim(altitude_ft=20_000, airspeed_kt=280)
        >>> state = aircraft.step(state, commands | {"fcs/elevator-cmd-norm": -0.2})
        >>> pitch_rad = aircraft.read(state, "attitude/theta-rad")

    Raises:
        InputError: The file cannot be read, or its flight depends on something that is not
            supported. The message names the element and its line.
    """
    path = aircraft_file(model)
    root = read_aircraft(path)
    return Aircraft(root.get("name") or path.stem, path, trace_aircraft(root, properties or {}))
