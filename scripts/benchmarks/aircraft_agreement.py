"""How closely our aircraft agree with JSBSim: at random states, and in 20 s of doublets.

Without names, it flies every aircraft that JSBSim ships, and says why for each that it cannot.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from envs_jax import InputError
from envs_jax.aircraft import Aircraft, load_aircraft
from envs_jax.aircraft.compiler.document import jsbsim_folder
from envs_jax.aircraft.compiler.equations import SURFACES
from envs_jax.aircraft.compiler.expressions import Program
from envs_jax.aircraft.compiler.motion import ALTITUDE
from envs_jax.aircraft.coordinates import ALPHA, BETA, FLIGHT, PITCH, ROLL, SPEED, body_state
from envs_jax.aircraft.simulator import fly, held, open_jsbsim, place, start

ALTITUDE_FT, SPEEDS_KT = 6000, np.geomspace(20, 500, 60)
ANGLES = (PITCH, ROLL, ALPHA, BETA)
FORCES = [f"forces/fb{axis}-aero-lbs" for axis in "xyz"]
MOMENTS = [f"moments/{axis}-aero-lbsft" for axis in "lmn"]


def usual_speed_kt(aircraft: Aircraft) -> float:
    """The middle of the speeds at which it trims, in their ratio."""
    obstacles = aircraft.trimmer(ALTITUDE_FT, SPEEDS_KT).obstacles
    if not len(speeds_kt := SPEEDS_KT[obstacles == ""]):
        raise InputError(f"no trim: {Counter(obstacles).most_common(1)[0][0]}")
    return float(speeds_kt[len(speeds_kt) * 2 // 3].round())


def doublets(aircraft: Aircraft, trim: dict[str, Any]) -> dict[str, np.ndarray]:
    time_s = np.arange(2400) * aircraft.dt_s
    commands = {}
    for name, size, start_s in zip(SURFACES, (0.1, 0.2, 0.1), (1, 5, 9), strict=True):
        second = np.floor(time_s - start_s)
        commands[name] = float(trim[name]) + size * (1.0 * (second == 0) - (second == 1))
    for name in aircraft.equations.throttles:
        commands[name] = np.maximum(0, float(trim[name]) - 0.2 * ((time_s >= 12) & (time_s < 15)))
    return commands


def doublet_errors_deg(aircraft: Aircraft, speed_kt: float) -> Iterator[float]:
    """The largest difference of any angle: on a flat Earth, and on the rotating one."""
    state, trim = aircraft.trim(ALTITUDE_FT, speed_kt)
    commands = doublets(aircraft, trim)
    _, states = jax.lax.scan(lambda *given: (aircraft.step(*given),) * 2, state, commands)
    ours = np.transpose([aircraft.read(states, name) for name in ANGLES])
    for is_flat in (True, False):
        with open_jsbsim(aircraft.path, is_flat) as fdm:
            start(fdm, aircraft, state)
            difference = fly(fdm, commands, ANGLES) - ours
        yield float(np.degrees(np.abs(np.angle(np.exp(1j * difference))).max()))


def coefficient_errors(aircraft: Aircraft, speed_kt: float, count: int) -> Iterator[float]:
    """The largest difference of an aerodynamic coefficient, in float64 and in float32.

    Ours are given the memory that JSBSim has before the frame, where it has such a property.
    """
    random, states, expected = np.random.default_rng(0), [], []
    with open_jsbsim(aircraft.path, flat_earth=True) as fdm:
        trimmed, _ = aircraft.trim(ALTITUDE_FT, speed_kt)
        start(fdm, aircraft, trimmed)
        known = {one.split()[0] for one in fdm.get_property_catalog()}
        for _ in range(count):
            speed_fps = aircraft.read(trimmed, SPEED) * random.uniform(0.7, 1.3)
            angles = np.radians(random.uniform([-9, -14, -60, -20], [26, 14, 60, 20]))
            numbers = (speed_fps, *angles[:2], *random.uniform(-0.5, 0.5, 3), *angles[2:])
            flight = dict(zip(FLIGHT, (*numbers, random.uniform(500, 30_000)), strict=True))
            levers = dict(zip(SURFACES, random.uniform(-1, 1, 3), strict=True))
            states.append(_run_at(fdm, aircraft, trimmed | body_state(flight) | levers, known))
            pressure_lbs = fdm["aero/qbar-area"]
            lengths = [1, 1, 1, *(fdm[f"metrics/{one}-ft"] for one in ("bw", "cbarw", "bw"))]
            expected.append(
                [[fdm[one] for one in FORCES + MOMENTS], pressure_lbs * np.array(lengths)]
            )
    loads, scales = np.transpose(expected, (1, 2, 0))
    for dtype in (np.float64, np.float32):
        batch = jax.tree.map(lambda *each, dtype=dtype: np.array(each, dtype), *states)
        ours = jax.jit(lambda state: [aircraft.read(state, one) for one in FORCES + MOMENTS])(batch)
        yield float(np.abs((np.array(ours) - loads) / scales).max())


def _run_at(fdm: Any, aircraft: Aircraft, state: dict[str, Any], known: set[str]) -> dict[str, Any]:
    """Run a frame of JSBSim with the body held at `state`, and return our state for that frame."""
    equations = aircraft.equations
    memory_step = Program({name: equations.following[name] for name in equations.memory}, ())
    place(fdm, aircraft, state)
    with held(fdm):
        for _ in range(6):
            state = state | memory_step(state, np)
            state |= {name: fdm[name] for name in equations.memory if name in known}
            for name, component in equations.integrators.items():
                state[name] = fdm[f"{component}/initial-integrator-value"] = 0.0
            fdm.run()
    return state | {ALTITUDE: fdm[ALTITUDE]}  # which so large a planet rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="names or files")
    parser.add_argument("--states", type=int, default=0, help="compare coefficients at so many")
    options, folder = parser.parse_args(), jsbsim_folder()
    assert folder
    jax.config.update("jax_enable_x64", True)
    shipped = sorted(one.name for one in (folder / "aircraft").iterdir() if one.is_dir())
    for model in options.models or shipped:
        try:
            aircraft = load_aircraft(model)
            speed_kt = usual_speed_kt(aircraft)
            if options.states:
                errors = coefficient_errors(aircraft, speed_kt, options.states)
            else:
                errors = doublet_errors_deg(aircraft, speed_kt)
            result = " | ".join([f"{speed_kt:g}", *(f"{one:.1e}" for one in errors)])
        except InputError as error:
            result = re.sub(r"\S*/(?=\S*\.xml)", "", str(error))
        print(f"| {model} | {result} |", flush=True)


if __name__ == "__main__":
    main()
