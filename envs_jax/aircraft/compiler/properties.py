"""JSBSim's properties during one frame. What is read before it is written is the frame's memory."""

import math
import re
from collections.abc import Callable, Collection, Mapping

from envs_jax.aircraft.compiler.document import Element, number_in
from envs_jax.aircraft.compiler.expressions import (
    Value,
    clip,
    is_constant,
    is_equal,
    unsupported,
    variable,
    where,
)

FRAME_S = 1 / 120
SLACK = "slack"
"""The input by which rate limits are multiplied, and backlash is divided: huge for a trim."""

_SURFACES = "elevator|left-aileron|right-aileron|rudder|flap|speedbrake|spoiler"
_SURFACE = re.compile(rf"fcs/({_SURFACES})-pos-(rad|deg)")
# JSBSim has these without a declaration. They are 0 in the air, until something writes them.
_ZERO_UNTIL_WRITTEN = re.compile(
    rf"fcs/(mag-)?({_SURFACES})-pos-(norm|rad|deg)|fcs/(wing-fold-pos-norm|steer-pos-deg.*)"
    r"|fcs/(flap|speedbrake|spoiler|steer|(pitch|roll|yaw)-trim|(left|right|center)-brake)-cmd-norm"
    r"|fcs/(throttle|mixture|advance|feather)-(cmd|pos)-norm(\[\d+\])?"
    r"|gear/(wow|tailhook-pos-norm)"
    r"|(gear|contact)/unit(\[\d+\])?/(WOW|compression-ft|compression-velocity-fps|wheel-speed-fps)"
    r"|forces/(hold-down|fb[xyz]-gear-lbs)|position/terrain-elevation-asl-ft"
    r"|atmosphere/(total-)?wind-(north|east|down)-fps|.*/malfunction/fail_(zero|hardover|stuck)"
)
# JSBSim would act on anything but 0 in these, and we would not.
_MUST_STAY_ZERO = re.compile(
    r"simulation/(integrator/.*|gravity-model|gravitational-torque|reset|do_simple_trim|models/.*)"
    r"|atmosphere/(wind-|gust-|turb|cosine-gust|updownburst|override|delta-T|SL-|P-sl|RH|dew).*"
    r"|forces/hold-down|position/(terrain-elevation-asl|h-sl|h-agl)-ft|fcs/feather-(cmd|pos)-norm.*"
    r"|propulsion/(cutoff_cmd|magneto_cmd|refuel|fuel_dump|set-running)"
    r"|propulsion/engine(\[\d+\])?/(set-running|reverser|injection_cmd|seized|stalled|MaxN[12])"
    r"|propulsion/tank(\[\d+\])?/(external-flow-rate-pps|[xyz]-position)"
    r"|.*/malfunction/.*|.*/initial-integrator-value"
)


def canonical(name: str) -> str:
    """Return a property's one spelling, which has no [0] and no leading slash."""
    return name.strip().replace("[0]", "").removeprefix("/fdm/jsbsim/").lstrip("/")


def acts_in_jsbsim_alone(name: str) -> bool:
    """Whether a value other than 0 in this property would change JSBSim's flight, and not ours."""
    return bool(_MUST_STAY_ZERO.fullmatch(name))


class Frame:
    """The properties as the models of one frame read and write them, in turn.

    Args:
        earlier: What each property that is constant held before this frame.
        varying: The properties whose earlier values are inputs.
        undefined: Those that nothing declares or writes.
    """

    def __init__(
        self, earlier: Mapping[str, float], varying: Collection[str], undefined: Collection[str]
    ) -> None:
        self._earlier, self._varying, self._undefined = earlier, varying, undefined
        self.written: dict[str, Value] = {}
        self.declared: dict[str, float] = {}
        self.read_early: set[str] = set()
        self.definitions: dict[str, Callable[[], Value]] = {}
        """Named tables and functions that are evaluated whenever they are read."""
        self.integrators: dict[str, str] = {}
        """The name of each integral's component, by that of its memory."""
        self.refusals: list[str] = []
        """Why the flight would differ, whatever depends on what."""
        self.is_executed: Value = True
        """Where this is false, a write keeps the property as it was."""
        self.slack = variable(SLACK, 1.0)
        self._being_defined: set[str] = set()

    def __getitem__(self, name: str) -> Value:
        name = canonical(name)
        if name in self.written:
            return self.written[name]
        self.read_early.add(name)
        if name in self._varying:
            return variable(name)
        return self._earlier.get(name, self.declared.get(name, 0.0))

    def __setitem__(self, name: str, value: Value) -> None:
        name = canonical(name)
        if not is_equal(self.is_executed, True):
            value = where(self.is_executed, value, self[name])
        self.written[name] = value
        if surface := _SURFACE.fullmatch(name):
            stem, unit = surface.groups()
            radians = value if unit == "rad" else value * (math.pi / 180)
            self.written[f"fcs/{stem}-pos-rad"] = radians
            self.written[f"fcs/{stem}-pos-deg"] = (
                value if unit == "deg" else value * (180 / math.pi)
            )
            self.written[f"fcs/mag-{stem}-pos-rad"] = abs(radians)

    def update(self, values: Mapping[str, Value]) -> None:
        """Write several properties."""
        for name, value in values.items():
            self[name] = value

    def setting(self, name: str, default: float) -> Value:
        """Read a property that starts at `default`, unless the user gives another value."""
        self.declared.setdefault(canonical(name), default)
        return self[name]

    def exchange(self, name: str, value: Value) -> Value:
        """Store a value for the next frame, and return that of the last."""
        earlier = self[name]
        self[name] = value
        return earlier

    def read(self, element: Element, text: str | None = None) -> Value:
        """Return the number or the property, perhaps negated, that an element's text gives."""
        text = (element.text if text is None else text).strip()
        if (number := number_in(text)) is not None:
            return number
        sign, name = (-1, canonical(text[1:])) if text.startswith("-") else (1, canonical(text))
        if name in self.definitions and name not in self.written:
            if name in self._being_defined:
                raise element.error(f"reads {name} within its own definition")
            self._being_defined.add(name)
            value = self.definitions[name]()
            self._being_defined.remove(name)
            return sign * value
        if name in self._undefined and not _ZERO_UNTIL_WRITTEN.fullmatch(name):
            return unsupported(
                element.about(f"reads {name!r}, which neither the file nor our model defines")
            )
        return sign * self[name]

    def number(self, parent: Element, tag: str, default: float | None = None) -> Value:
        """Return a child's number or property. Without a default, the child must be there."""
        if default is not None and not parent.find(tag):
            return default
        return self.read(parent.child(tag))

    def write(self, element: Element, name: str, value: Value) -> None:
        """Write a property for an element of the file."""
        if acts_in_jsbsim_alone(canonical(name)) and not is_equal(value, 0):
            self.refusals.append(element.about(f"writes {name}, which is not supported"))
        self[name] = value

    def rate_limited(self, earlier: Value, target: Value, down: Value, up: Value) -> Value:
        """Return a value one frame nearer to `target`, at rates per second. Constants are there."""
        if is_constant(earlier, target):
            return target
        reach_s = FRAME_S * self.slack
        return clip(target, earlier - down * reach_s, earlier + up * reach_s)
