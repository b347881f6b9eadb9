"""Trace one frame of an aircraft's models in JSBSim's order, and find what its state must hold."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from envs_jax.aircraft.compiler import air, motion
from envs_jax.aircraft.compiler.aerodynamics import aerodynamic_load, external_load, total
from envs_jax.aircraft.compiler.components import run_channel
from envs_jax.aircraft.compiler.document import SYSTEMS, Element
from envs_jax.aircraft.compiler.engines import engine_load
from envs_jax.aircraft.compiler.expressions import Value, is_constant, leaves, reachable, variable
from envs_jax.aircraft.compiler.functions import define_named_parts, run_functions
from envs_jax.aircraft.compiler.mass import write_mass
from envs_jax.aircraft.compiler.properties import Frame, acts_in_jsbsim_alone, canonical
from envs_jax.settings import InputError, look_up

SURFACES = ("fcs/elevator-cmd-norm", "fcs/aileron-cmd-norm", "fcs/rudder-cmd-norm")
MAX_ENGINES, MAX_STATES, MAX_OPERATIONS, MAX_TRACES = 16, 500, 100_000, 300
# A constant that still changes after so many frames is a state, as a clock is.
SETTLING_FRAMES = 8
_IN_ORDER_OF_LOADING = (
    "metrics",
    "mass_balance",
    "ground_reactions",
    "external_reactions",
    "propulsion",
    *SYSTEMS,
    "aerodynamics",
)
# JSBSim has made these before a file could declare them.
_BUILT_IN = re.compile(
    r"fcs/(elevator|aileron|rudder|flap|speedbrake|spoiler|(pitch|roll|yaw)-trim)-cmd-norm"
    r"|inertia/pointmass-.*|metrics/(Sw-sqft|aero-rp-.-in)"
)
_METRICS = {
    "Sh-sqft": ("htailarea", "FT2"),
    "lh-ft": ("htailarm", "FT"),
    "Sv-sqft": ("vtailarea", "FT2"),
    "lv-ft": ("vtailarm", "FT"),
    "iw-rad": ("wing_incidence", "RAD"),
}


@dataclass(frozen=True)
class Equations:
    """An aircraft's frame, as expressions of the inputs `motion.BODY`, its memory and `levers`."""

    properties: dict[str, Value]
    """Each property as JSBSim has it after the frame."""
    following: dict[str, Value]
    """The body's state and the memory for the next frame."""
    memory: dict[str, float]
    """A first guess of each entry."""
    integrators: dict[str, str]
    """The component of each entry that is an integral."""
    throttles: tuple[str, ...]
    mixtures: tuple[str, ...]
    """Those of the piston engines, unless the file itself sets them."""
    settings: dict[str, float]
    """The properties that are held at other values than JSBSim starts with."""

    @property
    def levers(self) -> tuple[str, ...]:
        """The inputs that keep their values until they are commanded."""
        return (*SURFACES, *self.throttles, *self.mixtures)

    def needed_by(self, values: Iterable[Value]) -> list[str]:
        """Return the entries of the state on which the body's motion and these values depend."""
        return _needed(self.following, values)


def trace_aircraft(root: Element, given: Mapping[str, float]) -> Equations:
    """Return the equations of an <fdm_config>, with the properties `given` held at their values.

    Raises:
        InputError: The flight would depend on something that we do not support.
    """
    for section in root.all("buoyant_forces", "child", "planet"):
        if section.all():
            raise section.error("is not supported")
    engines = root.child("propulsion").all("engine") if root.find("propulsion") else []
    if len(engines) > MAX_ENGINES:
        raise engines[MAX_ENGINES].error(f"is beyond the limit of {MAX_ENGINES} engines")
    throttles = tuple(f"fcs/throttle-cmd-norm[{index}]" for index in range(len(engines)))
    pistons = [index for index, one in enumerate(engines) if one.find("piston_engine")]
    written = {canonical(one.text) for one in root.descendants() if one.tag == "output"}
    mixtures = tuple(f"fcs/mixture-cmd-norm[{index}]" for index in pistons)
    mixtures = tuple(name for name in mixtures if canonical(name) not in written)
    levers = (*SURFACES, *throttles, *mixtures)
    given = {canonical(name): float(value) for name, value in given.items()}
    gear = given.get("gear/gear-cmd-norm", 0.0)
    settings = {"gear/gear-cmd-norm": gear, "gear/gear-pos-norm": gear}
    settings |= {canonical(f"fcs/advance-cmd-norm[{n}]"): 1.0 for n in range(len(engines))} | given
    earlier = _declared(root) | settings
    try:
        frame, following, varying = _settled(root, engines, levers, earlier)
    except ArithmeticError as error:
        raise root.error(f"has a weight, a size or a rate that cannot be right: {error}") from None
    _check_given(given, frame, varying)

    following |= {name: frame.written[name] for name in sorted(varying)}
    needed = _needed(following, ())
    for message in (*frame.refusals, *leaves((following[name] for name in needed), "unsupported")):
        raise InputError(f"{message}, and it would change the flight")
    if len(needed) > MAX_STATES:
        raise root.error(f"has {len(needed):,} states, above the limit of {MAX_STATES}")
    earlier = frame.declared | earlier
    defined = {name: read() for name, read in frame.definitions.items()}
    properties = earlier | defined | frame.written
    computable = _computable(following, properties)
    return Equations(
        {name: value for name, value in properties.items() if ":" not in name},
        {name: following[name] for name in computable},
        {name: earlier.get(name, 0.0) for name in computable if name in varying},
        frame.integrators,
        throttles,
        mixtures,
        settings,
    )


def _settled(
    root: Element, engines: list[Element], levers: tuple[str, ...], earlier: dict[str, float]
) -> tuple[Frame, dict[str, Value], set[str]]:
    """Trace frames until what is taken to be constant stays so. `earlier` gets those constants."""
    varying, undefined, changes = set[str](), set[str](), Counter[str]()
    for _ in range(MAX_TRACES):
        frame = Frame(earlier, varying, undefined)
        frame.update({name: variable(name) for name in levers})
        following = _run_frame(frame, root, engines)
        if len(reachable(frame.written.values())) > MAX_OPERATIONS:
            raise root.error(f"takes over the limit of {MAX_OPERATIONS:,} operations in a frame")
        before = len(varying), len(undefined), changes.total()
        undefined |= frame.read_early - {*frame.written, *frame.declared, *earlier}
        for name in frame.read_early & frame.written.keys() - varying:
            value = frame.written[name]
            if not is_constant(value) or changes[name] > SETTLING_FRAMES:
                varying.add(name)
            elif value != earlier.get(name, frame.declared.get(name, 0.0)):
                earlier[name] = value if math.isfinite(value) else 0.0
                changes[name] += 1
        if before == (len(varying), len(undefined), changes.total()):
            return frame, following, varying
    raise root.error(f"has delays in a chain that is beyond the limit of {MAX_TRACES} frames")


def _run_frame(frame: Frame, root: Element, engines: list[Element]) -> dict[str, Value]:
    define_named_parts(frame, root)
    _write_metrics(frame, root.child("metrics"))
    body = motion.write_motion(frame)
    still_air = air.write_atmosphere(frame, body.altitude_ft)
    _run_systems(frame, [one for tag in SYSTEMS for one in _sections(root, tag)], len(engines))

    balance, propulsion = root.child("mass_balance"), _sections(root, "propulsion")
    run_functions(frame, balance)
    mass = write_mass(frame, balance, [tank for one in propulsion for tank in one.all("tank")])
    run_functions(frame, balance, "post")
    flow = air.write_air_data(frame, still_air, body.through_air_fps, body.rates)
    motion.write_derived_motion(frame, body, mass)

    for section in propulsion:
        run_functions(frame, section)
    loads = [total([engine_load(frame, one, n, flow, mass) for n, one in enumerate(engines)])]
    loads[0].write(frame, "prop")
    for section in propulsion:
        run_functions(frame, section, "post")
    loads.append(aerodynamic_load(frame, root.child("aerodynamics"), flow, mass))
    for section in _sections(root, "ground_reactions"):
        run_functions(frame, section)
    for section in _sections(root, "external_reactions"):
        loads.append(external_load(frame, section, flow, mass, body.local_to_body))
    (load := total(loads)).write(frame, "total")
    return motion.integrate(frame, body, mass, load)


def _run_systems(frame: Frame, systems: list[Element], engines: int) -> None:
    for system in systems:
        run_functions(frame, system)
    for lever in ("throttle", "mixture", "advance"):
        for index in range(engines):
            frame[f"fcs/{lever}-pos-norm[{index}]"] = frame[f"fcs/{lever}-cmd-norm[{index}]"]
    for system in systems:
        for channel in system.all("channel"):
            run_channel(frame, channel)
    for system in systems:
        run_functions(frame, system, "post")


def _sections(root: Element, tag: str) -> list[Element]:
    """JSBSim reads every <system>, and the first of each other kind."""
    return root.all(tag)[: None if tag == "system" else 1]


def _write_metrics(frame: Frame, metrics: Element) -> None:
    frame.setting("metrics/Sw-sqft", metrics.positive("wingarea", unit="FT2"))
    frame["metrics/bw-ft"] = metrics.positive("wingspan", unit="FT")
    frame["metrics/cbarw-ft"] = metrics.positive("chord", unit="FT")
    for name, (tag, unit) in _METRICS.items():
        frame[f"metrics/{name}"] = metrics.number(tag, 0.0, unit)
    frame["metrics/iw-deg"] = math.degrees(frame["metrics/iw-rad"])
    for name, label in (("aero-rp", "AERORP"), ("eyepoint", "EYEPOINT")):
        place = one.triplet() if (one := metrics.find("location", label)) else (0.0,) * 3
        for axis, inches in zip("xyz", place, strict=True):
            frame.setting(f"metrics/{name}-{axis}-in", float(inches))
    run_functions(frame, metrics)


def _declared(root: Element) -> dict[str, float]:
    """The first value of each <property>. A declaration does not change one that exists."""
    values: dict[str, float] = {}
    sections = [one for tag in _IN_ORDER_OF_LOADING for one in _sections(root, tag)]
    sections += [kind for one in root.descendants() if one.tag == "engine" for kind in one.children]
    for section in sections:
        for one in sorted(section.all("property"), key=lambda one: one.overrides):
            name, value = canonical(one.text), one.as_number(one.get("value") or "0")
            is_built_in = acts_in_jsbsim_alone(name) or _BUILT_IN.fullmatch(name)
            if one.overrides and value and acts_in_jsbsim_alone(name):
                raise one.error(f"sets {name}, which is not supported")
            if one.overrides or not (name in values or is_built_in):
                values[name] = value
    return values


def _check_given(given: Mapping[str, float], frame: Frame, varying: set[str]) -> None:
    readable = dict.fromkeys(one for one in frame.read_early if ":" not in one)
    for name, value in given.items():
        if not math.isfinite(value):
            raise InputError(f"the property {name} should be a finite number, and is {value}")
        if acts_in_jsbsim_alone(name):
            raise InputError(f"the property {name} is not supported")
        if name in varying or (name in frame.written and name not in readable):
            raise InputError(f"the property {name} cannot be held: the aircraft computes it")
        look_up("property", name, readable | dict.fromkeys(["gear/gear-cmd-norm"]))


def _needed(following: Mapping[str, Value], values: Iterable[Value]) -> list[str]:
    needed, newest = set[str](), {*motion.BODY, *leaves(values, "input")}
    while newest := newest & following.keys() - needed:
        needed |= newest
        newest = set(leaves((following[name] for name in newest), "input"))
    return [name for name in following if name in needed]


def _computable(following: Mapping[str, Value], properties: dict[str, Value]) -> list[str]:
    """The entries of the state that rest on nothing unsupported. Other properties are dropped."""
    broken, tainted = set[str](), set[int]()
    order = reachable((*following.values(), *properties.values()))

    def is_tainted(value: Value) -> bool:
        return not is_constant(value) and value.serial in tainted

    while True:
        for one in order:
            is_lost = one.operation == "input" and one.arguments[0] in broken
            if is_lost or one.operation == "unsupported" or any(map(is_tainted, one.arguments)):
                tainted.add(one.serial)
        if not (more := {name for name, one in following.items() if is_tainted(one)} - broken):
            break
        broken |= more
    for name in [name for name, one in properties.items() if is_tainted(one)]:
        del properties[name]
    return [name for name in following if name not in broken]
