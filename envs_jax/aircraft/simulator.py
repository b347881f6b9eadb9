"""Drive JSBSim itself, from the same file and the same trim as our model."""

import tempfile
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from envs_jax.aircraft.compiler.air import GRAVITY_FPS2
from envs_jax.aircraft.compiler.document import INSTALL, as_one_file
from envs_jax.aircraft.compiler.motion import ALTITUDE
from envs_jax.aircraft.compiler.properties import FRAME_S
from envs_jax.aircraft.model import Aircraft, State
from envs_jax.settings import InputError

FLAT_RADIUS_FT = 1e11
# JSBSim cannot be given its engines' or filters' states, so they settle with the body held.
SETTLING_S = 40.0
_INITIAL = {
    "ic/h-sl-ft": ALTITUDE,
    **{f"ic/{angle}-rad": f"attitude/{angle}-rad" for angle in ("phi", "theta")},
    "ic/psi-true-rad": "attitude/psi-rad",
    **{f"ic/{axis}-fps": f"velocities/{axis}-fps" for axis in "uvw"},
    **{f"ic/{axis}-rad_sec": f"velocities/{axis}-rad_sec" for axis in "pqr"},
}
_INTEGRATORS = tuple(
    f"simulation/integrator/{what}/{kind}"
    for what in ("rate", "position")
    for kind in ("rotational", "translational")
)


@contextmanager
def open_jsbsim(path: Path, flat_earth: bool = False) -> Iterator[Any]:
    """Load an aircraft file into a `jsbsim.FGFDMExec` that opens no socket and writes no file.

    JSBSim gets a temporary copy, without the file's <input> and <output>. On a flat Earth, which
    does not rotate, gravity is the standard one at any altitude.

    Raises:
        InputError: JSBSim is not installed, or cannot load the file.
    """
    try:
        import jsbsim
    except ImportError:
        raise InputError(f"this needs JSBSim. Install it: {INSTALL}") from None
    jsbsim.FGJSBBase().debug_lvl = 0
    jsbsim.set_logger(jsbsim.DefaultLogger(jsbsim.LogLevel.STDOUT))
    with tempfile.TemporaryDirectory(prefix="jaxrl-flight-") as folder:
        (Path(folder) / "copy.xml").write_bytes(as_one_file(path))
        fdm = jsbsim.FGFDMExec(folder)
        fdm.set_dt(FRAME_S)
        if flat_earth:
            (Path(folder) / "planet.xml").write_bytes(_flat_planet())
            fdm.load_planet(str(Path(folder, "planet.xml")), False)
        try:
            is_loaded = fdm.load_model_with_paths("copy", folder, folder, folder, False)
        except RuntimeError as error:
            raise InputError(f"JSBSim cannot load {path}: {error}") from None
        if not is_loaded:
            raise InputError(f"JSBSim cannot load {path}")
        try:
            yield fdm
        except jsbsim.BaseError as error:
            raise InputError(f"JSBSim cannot fly {path}: {str(error).strip()}") from None


def start(fdm: Any, aircraft: Aircraft, state: State) -> None:
    """Put JSBSim in a trimmed `state` of our model, with its engines running and no fuel burnt.

    Raises:
        InputError: JSBSim's engines do not run.
    """
    place(fdm, aircraft, state)
    if engines := aircraft.equations.throttles:
        fdm["propulsion/set-running"], fdm["propulsion/fuel_freeze"] = -1, 1
        _set_levers(fdm, aircraft, state)
    is_piston = "propulsion/engine/map-pa" in aircraft.equations.properties
    with held(fdm):
        for frames_left in reversed(range(round(SETTLING_S / FRAME_S))):
            fdm.set_trim_status(frames_left > 0)  # this takes up backlash, as our trim does
            # That start is at full rich and in long steps, which stalls some piston engines.
            if is_piston:
                fdm["propulsion/starter_cmd"] = frames_left > 0
            fdm.run()
    for index in range(len(engines)):
        if is_piston and not fdm[f"propulsion/engine[{index}]/set-running"]:
            raise InputError(f"JSBSim cannot start engine {index} of {aircraft.name}")
    for name, component in aircraft.equations.integrators.items():
        if name in state:
            fdm[f"{component}/initial-integrator-value"] = float(state[name])


def place(fdm: Any, aircraft: Aircraft, state: State) -> None:
    """Give JSBSim the rigid body and the commands of our `state`."""
    _set_levers(fdm, aircraft, state)
    for name, ours in _INITIAL.items():
        fdm[name] = float(aircraft.read(state, ours))
    fdm.run_ic()


@contextmanager
def held(fdm: Any) -> Iterator[None]:
    """A context in which JSBSim runs its models, but does not move the body."""
    methods = {name: fdm[name] for name in _INTEGRATORS}
    for name in methods:
        fdm[name] = 0
    yield
    for name, method in methods.items():
        fdm[name] = method


def _set_levers(fdm: Any, aircraft: Aircraft, state: State) -> None:
    levers = {name: state[name] for name in aircraft.equations.levers}
    for name, value in (aircraft.equations.settings | levers).items():
        fdm[name] = float(value)


def fly(fdm: Any, commands: Mapping[str, np.ndarray], readings: Sequence[str]) -> np.ndarray:
    """Run a frame for each entry of the commands, and return the readings as [frame, property]."""
    rows = []
    for values in zip(*commands.values(), strict=True):
        for name, value in zip(commands, values, strict=True):
            fdm[name] = value
        fdm.run()
        rows.append([fdm[name] for name in readings])
    return np.array(rows)


def _flat_planet() -> bytes:
    planet = ET.Element("planet")
    values = {
        "semimajor_axis": FLAT_RADIUS_FT,
        "semiminor_axis": FLAT_RADIUS_FT,
        "rotation_rate": 0,
        "J2": 0,
        "GM": GRAVITY_FPS2 * FLAT_RADIUS_FT**2,
    }
    for tag, value in values.items():
        ET.SubElement(planet, tag).text = repr(value)
    return ET.tostring(planet)
