"""The flight suite's options. Nothing here imports JAX, since `evaluate --help` lists them."""

from dataclasses import replace

from jaxrl_flight.reports.options import Option
from jaxrl_flight.suites.tracking import options as tracking

FLIGHTS = 2000
OPTIONS = (
    replace(tracking.FLIGHTS, default=FLIGHTS),
    tracking.REQUIREMENTS,
    tracking.GENERATIONS,
    Option("in_jsbsim", bool, False, "repeat the manoeuvres in JSBSim itself"),
)
