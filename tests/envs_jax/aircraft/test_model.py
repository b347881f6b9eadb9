import jax
import jax.numpy as jnp
import numpy as np
import pytest

import envs_jax
from envs_jax import InputError
from envs_jax.aircraft import TrimError, load_aircraft
from envs_jax.aircraft.compiler.expressions import Program
from envs_jax.aircraft.simulator import fly, open_jsbsim, start
from tests.support import ROOT, code_blocks

TRAINER = ROOT / "tests" / "fixtures" / "trainer.xml"
ELEVATOR, PITCH = "fcs/elevator-cmd-norm", "attitude/theta-rad"
# From JSBSim's own trim and linearisation: the point; α and the elevator in degrees, and the
# throttle; the short period and the Dutch roll.
CHECKS = {
    "B747": ((20_000, 280), (2.644, -4.752, 0.5960), (-0.609 + 1.247j, -0.333 + 0.931j)),
    "737": ((20_000, 280), (2.245, -3.067, 0.6895), (-0.806 + 1.566j, -0.737 + 1.938j)),
    "c172p": ((3000, 100), (0.396, 4.289, 0.7515), (-4.330 + 5.536j, -0.461 + 2.397j)),
    "f16": ((15_000, 350), (1.109, -1.053, 0.3026), ()),
}


@pytest.mark.parametrize("model", CHECKS)
def test_trims_and_modes_are_jsbsims(model):
    (point, trim, poles), aircraft = CHECKS[model], load_aircraft(model)
    state, commands = aircraft.trim(*point)
    found = [aircraft.read(state, name) for name in ("aero/alpha-deg", "fcs/elevator-pos-deg")]
    np.testing.assert_allclose([*found, commands["fcs/throttle-cmd-norm[0]"]], trim, atol=1e-3)
    modes = aircraft.linearise(*point).modes
    for name, pole in zip(("short period", "Dutch roll"), poles, strict=False):
        assert modes[name][0] == pytest.approx(pole, rel=2e-3)
    assert all(abs(pole) > 1e-6 for pole in modes["short period"])


@pytest.mark.parametrize(
    ("model", "speed_kt", "held"),
    [
        (TRAINER, 80, {"fcs/damper-gain": 0.5}),
        ("737", 200, {"fcs/flap-cmd-norm": 0.3, "gear/gear-cmd-norm": 1}),
        ("c172x", 85, {}),
        ("DHC6", 120, {}),
        ("f16", 330, {}),
    ],
    ids=lambda given: getattr(given, "stem", None),
)
def test_a_flight_is_jsbsims(model, speed_kt, held):
    aircraft = load_aircraft(model, held)
    state = aircraft.trimmer(5000, speed_kt).at(0).state
    sway = np.sign(np.sin(np.arange(240) / 25))
    commands = {name: state[name] + 0.15 * sway for name in aircraft.command_names}
    names = [PITCH, "attitude/phi-rad", "aero/beta-rad", "velocities/vc-kts", "accelerations/Nz"]
    names += ["accelerations/n-pilot-y-norm", "propulsion/engine[0]/thrust-lbs"]
    with open_jsbsim(aircraft.path, flat_earth=True) as fdm:
        start(fdm, aircraft, state)
        theirs = fly(fdm, commands, names)
    frame, states = Program(aircraft.equations.following, ()), []
    for index in range(len(sway)):
        state = state | frame(state, np) | {name: one[index] for name, one in commands.items()}
        states.append(state)
    states = jax.tree.map(lambda *each: np.array(each, float), *states)
    ours = np.transpose([aircraft.read(states, name) for name in names])
    assert np.ptp(theirs[:, 1]) > 0.01
    np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=1e-4)


def test_steps_in_jax_have_the_gradient_of_their_differences():
    aircraft = load_aircraft(TRAINER)
    trimmed, commands = aircraft.trim(3000, 80)

    def pitch_after(elevator):
        def frame(state, _):
            return aircraft.step(state, {ELEVATOR: elevator}), None

        return aircraft.read(jax.lax.scan(frame, trimmed, length=60)[0], PITCH)

    pulls = commands[ELEVATOR] + jnp.array([0, -0.04, -0.05, -0.06])
    pitches, slopes = jax.jit(jax.vmap(lambda one: jax.jvp(pitch_after, (one,), (1.0,))))(pulls)
    pitches, slopes = np.array([pitches, slopes])
    assert pitches[0] == pytest.approx(aircraft.read(trimmed, PITCH), abs=1e-5)
    assert pitches[2] > pitches[0] + 0.005
    assert slopes[2] == pytest.approx((pitches[1] - pitches[3]) / 0.02, rel=0.02)


@pytest.mark.parametrize(
    ("point", "cause"),
    [((3000, 40), "the wing stalls, at 16.0°"), ((3000, 160), "the throttle is fully open")],
)
def test_what_stops_a_trim_is_named(point, cause):
    with pytest.raises(TrimError, match=f"c172 cannot be trimmed at 3,000 ft .*{cause}"):
        load_aircraft("c172p").trim(*point)


def test_an_aircraft_without_engines_glides():
    aircraft = load_aircraft("sgs233")
    state, commands = aircraft.trim(3000, 50)
    slope = -np.tan(aircraft.read(state, "flight-path/gamma-rad"))
    assert len(commands) == 3
    assert slope == pytest.approx(1 / aircraft.read(state, "forces/lod-norm"), rel=1e-3)


def test_misspelt_names_and_impossible_points_are_refused():
    aircraft = load_aircraft("737")
    state, _ = aircraft.trim(10_000, 250)
    for call, message in [
        (lambda: aircraft.read(state, "attitude/theta-rads"), "attitude/theta-rad"),
        (lambda: aircraft.step(state, {"fcs/elevator-cmd": 0}), ELEVATOR),
        (lambda: aircraft.trim(10_000, np.nan), "airspeed_kt should be from"),
        (lambda: load_aircraft("c127p"), "unknown aircraft"),
        (lambda: load_aircraft("737", {"fcs/flaps-cmd-norm": 1}), "fcs/flap-cmd-norm"),
        (lambda: load_aircraft("737", {"aero/alpha-rad": 1}), "cannot be held"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_page_s_linear_model_is_a_plant():
    exec(code_blocks("aircraft.md", "python")[0], names := {})
    env, _ = envs_jax.make("linear", plant=names["plant"])
    poles = np.linalg.eigvals(env.model.points[0].a)
    assert np.abs(poles - CHECKS["737"][2][0]).min() < 0.01
