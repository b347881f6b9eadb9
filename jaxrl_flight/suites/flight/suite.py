"""The suite of `aircraft`: margins and flights over the envelope, beside INDI and LQI."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from envs_jax import InputError
from envs_jax.aircraft.env import AircraftEnv
from envs_jax.aircraft.simulator import open_jsbsim
from envs_jax.registry import find_env
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.policy.controller import Controller
from jaxrl_flight.reports.suite import Section, Subject
from jaxrl_flight.reports.threads import in_threads
from jaxrl_flight.suites.flight import plots
from jaxrl_flight.suites.flight.baselines import FAMILIES, FlightTuner
from jaxrl_flight.suites.flight.in_jsbsim import POINTS, measure_in_jsbsim
from jaxrl_flight.suites.flight.manoeuvres import GAINS
from jaxrl_flight.suites.flight.metrics import as_section, metrics_of, verdicts
from jaxrl_flight.suites.flight.options import FLIGHTS, OPTIONS
from jaxrl_flight.suites.flight.results import FlightResults, FlightTests
from jaxrl_flight.suites.tracking.verdicts import Wanted
from jaxrl_flight.types import PyTree


class FlightSuite:
    """The test suite of the `aircraft` environment."""

    options = OPTIONS

    def prepare(self, subject: Subject) -> None:
        """Compile the summary's tests, with the first seed's parameters as they are."""
        subject.once(_tests).compile(subject.run.controller, subject.run.policies.params_of(0))

    def summarise(self, subject: Subject) -> Section:
        """Test the policies over the envelope, and give a verdict on any requirements."""
        tests = subject.once(_tests)
        results = _measured(tests, _laws(subject), with_faults=False)
        metrics = {label: metrics_of(tests, one) for label, one in results.items()}
        flown = {label: one.seres for label, one in results.items()}
        figure = plots.plot_manoeuvre(tests.env, flown, {}, _seres_title(tests))
        return (
            verdicts(Wanted.of(subject), tests, metrics)
            + as_section(metrics)
            + _about(tests)
            + Section(figures={"manoeuvre": figure})
        )

    def evaluate(self, subject: Subject, options: Mapping[str, Any]) -> Section:
        """Report on the policies beside a tuned INDI and LQI, with faults and perhaps JSBSim."""
        path, seeds = options["requirements"], _laws(subject)
        wanted = Wanted.of(subject, Requirements.read(path) if path else None)
        tests = _tests(subject, options["flights"])
        if options["in_jsbsim"]:
            with open_jsbsim(tests.env.plant.aircraft.path):
                pass  # so that a file which JSBSim refuses is found before the long work
        subject.announce(f"Tuning {' and '.join(FAMILIES)}")
        tuner = FlightTuner.beside(subject, wanted.merged)
        with threadpool_limits(1, "blas"), in_threads() as pool:
            tuned = dict(
                zip(
                    FAMILIES,
                    pool.map(lambda label: tuner.tune(label, options["generations"]), FAMILIES),
                    strict=True,
                )
            )
        laws = seeds | {label: (tuner.controller, one.params) for label, one in tuned.items()}
        subject.announce(f"Measuring margins, and flying {tests.flights:,} Monte Carlo flights")
        results, in_jsbsim = _measured(tests, laws, with_faults=True), {}
        if options["in_jsbsim"]:
            subject.announce("Flying in JSBSim")
            in_jsbsim = {label: measure_in_jsbsim(tests, *law) for label, law in laws.items()}
        metrics = {
            label: metrics_of(tests, one, in_jsbsim.get(label)) for label, one in results.items()
        }
        shown = {label: results[label] for label in (next(iter(seeds)), *tuned)}
        flown, reflown = (
            {label: one.seres for label, one in each.items()} for each in (shown, in_jsbsim)
        )
        notes = [
            f"{one.description}. It is tuned for the same cost and requirements."
            for label, one in tuned.items()
        ]
        notes.append(
            "Each fault begins after 1 s at every point, and half the largest steps follow."
        )
        if in_jsbsim:
            notes.append(
                f"JSBSim flies on the rotating Earth, with the steps at {len(POINTS)} points. "
                "Agreement with it validates our code, and not the real aircraft."
            )
        details = Section(
            notes=notes,
            data={
                "baselines": {label: one.entries for label, one in tuned.items()},
                "maps": _maps(results),
            },
            figures={
                "manoeuvre": plots.plot_manoeuvre(tests.env, flown, reflown, _seres_title(tests)),
                "margin_maps": plots.plot_margin_maps(tests.env, shown),
                "error_maps": plots.plot_error_maps(tests.env, shown),
            },
            animations={"flight": plots.animate_flight(tests.env, next(iter(flown.values())))},
        )
        return (
            verdicts(wanted, tests, {label: metrics[label] for label in seeds})
            + as_section(metrics)
            + _about(tests)
            + details
        )


FLIGHT = FlightSuite()


def _tests(subject: Subject, flights: int = FLIGHTS) -> FlightTests:
    if not isinstance(env := subject.traced.env, AircraftEnv):
        raise InputError('the report "flight" is only for the aircraft environment')
    usual = find_env(subject.config.env_name).test_conditions or {}
    return FlightTests(
        env, {name: one for name, one in usual.items() if name not in subject.overridden}, flights
    )


def _laws(subject: Subject) -> dict[str, tuple[Controller, PyTree]]:
    run = subject.run
    return {f"seed {seed}": (run.controller, one) for seed, one in run.params_by_seed().items()}


def _measured(
    tests: FlightTests, laws: Mapping[str, tuple[Controller, PyTree]], with_faults: bool
) -> dict[str, FlightResults]:
    # The matrices are small, and BLAS's idle threads would spin on the cores that ours need.
    with threadpool_limits(1, "blas"), in_threads() as pool:
        return dict(
            zip(
                laws,
                pool.map(lambda law: tests.measure(law[0], law[1], with_faults), laws.values()),
                strict=True,
            )
        )


def _seres_title(tests: FlightTests) -> str:
    seres = tests.seres
    halved = "" if seres.pitch_share == 1 else ", with half of its pitch"
    return f"Seres's test at {seres.altitude_ft:,.0f} ft and {seres.airspeed_kt:g} kt{halved}"


def _about(tests: FlightTests) -> Section:
    """The aircraft's name, its envelope, and how it is tested."""
    env, rough = tests.env, tests.settings
    turbulence, delay = (
        " to ".join(f"{one:g}" for one in ends)
        for ends in (rough.turbulence_m_per_s, rough.delay_s)
    )
    notes = [
        f"The envelope is {env.envelope.summary}. The tests are at {len(tests.points)} points of "
        f"it, of which a design sees {len(env.envelope.design_points)}. The angle of attack's "
        f"limit is {math.degrees(env.limits.alpha_rad):.1f}°.",
        "Each loop is broken between its actuator and the aircraft, with the others closed.",
        f"The steps are of ±{rough.largest_pitch_step_deg:g}° of pitch and "
        f"±{rough.largest_roll_deg:g}° of roll together, with the surfaces' gains at "
        f"{', '.join(f'{one:g}' for one in GAINS)}.",
        f"The {tests.flights:,} Monte Carlo flights have turbulence of {turbulence} m/s, {delay} s "
        f"of delay, coefficients off by up to {rough.model_error:.0%}, the mass by "
        f"{rough.mass_error:.0%}, and the centre of gravity by {rough.cg_error:.0%} of the chord.",
        f"{_seres_title(tests)}. It is flown in calm air, with ideal sensors.",
    ]
    envelope = {"altitude_ft": env.envelope.altitude_ft, "airspeed_kt": env.envelope.airspeed_kt}
    return Section(heading=env.plant.aircraft.name, notes=notes, data={"envelope": envelope})


def _maps(results: Mapping[str, FlightResults]) -> dict[str, Any]:
    """Each controller's margins at each point. One that is infinite becomes None."""
    return {
        label: {
            name: np.where(np.isfinite(each), each, None)
            for name, each in one.margins._asdict().items()
        }
        for label, one in results.items()
    }
