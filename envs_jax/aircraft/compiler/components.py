"""The components of JSBSim's systems, autopilot and flight controls."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from envs_jax.aircraft.compiler.document import Element
from envs_jax.aircraft.compiler.expressions import (
    Value,
    apply,
    clip,
    is_constant,
    is_equal,
    maximum,
    minimum,
    unsupported,
    where,
)
from envs_jax.aircraft.compiler.functions import COMPARISONS, evaluate, is_true
from envs_jax.aircraft.compiler.properties import FRAME_S, Frame
from envs_jax.aircraft.compiler.tables import interpolate, table_value

MAX_DELAY_FRAMES = 120
NO_RATE_LIMIT = 1e20
_SYMBOLS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
# The weights of the newest input and of those before it.
_INTEGRATION = {
    "rect": (1.0,),
    "trap": (0.5, 0.5),
    "ab2": (1.5, -0.5),
    "ab3": (23 / 12, -16 / 12, 5 / 12),
}
# What JSBSim has besides. Each writes only its own name and outputs.
_NOT_MODELLED = (
    "accelerometer",
    "gyro",
    "magnetometer",
    "waypoint_heading",
    "waypoint_distance",
    "angle",
    "linear_actuator",
)


class Component:
    """One component's step. Each method that is named after a tag returns that kind's output."""

    def __init__(self, frame: Frame, element: Element) -> None:
        self._frame, self._element = frame, element
        name = element.get("name")
        self._name = name if "/" in name else f"fcs/{'-'.join(name.lower().split(' '))}"
        self._outputs = [*(one.text for one in element.all("output")), self._name]

    def run(self) -> None:
        """Compute the output, and write it to the component's name and to each <output>."""
        element = self._element
        if element.tag in _NOT_MODELLED:
            value = unsupported(element.about("is not supported"))
        elif element.tag in KINDS:
            value = self._clipped(KINDS[element.tag](self))
        else:
            raise element.error("is not a component that we support")
        for name in self._outputs:
            self._frame.write(element, name, value)

    def summer(self) -> Value:
        """The sum of the inputs and a bias."""
        inputs = sum(self._frame.read(one) for one in self._element.all("input"))
        return inputs + self._number("bias", 0.0)

    def pure_gain(self) -> Value:
        """The input times a gain."""
        return self._number("gain", 1.0) * self._number("input")

    def scheduled_gain(self) -> Value:
        """The input times a gain and a table's value."""
        return table_value(self._frame, self._element.child("table")) * self.pure_gain()

    def aerosurface_scale(self) -> Value:
        """The input, mapped from a domain to a range: by default each side of 0 apart."""
        element, value = self._element, self._number("input")
        domain, ends = element.find("domain"), element.child("range")
        low, high = (domain.number("min"), domain.number("max")) if domain else (-1.0, 1.0)
        least, most = ends.number("min"), ends.number("max")
        if (centred := element.find("zero_centered")) and centred.text in ("0", "false"):
            scaled = least + (value - low) * apply("truediv", most - least, high - low)
        else:
            below, above = (end / by if by else 0.0 for end, by in ((least, low), (most, high)))
            scaled = value * where(value > 0, above, below)
        return self._number("gain", 1.0) * scaled

    def fcs_function(self) -> Value:
        """A function's value, times any input."""
        return evaluate(self._frame, self._element.child("function")) * self._number("input", 1.0)

    def deadband(self) -> Value:
        """The part of the input that is beyond half a width, times a gain."""
        beyond = _beyond(self._number("input"), self._number("width", 0.0))
        return self._number("gain", 1.0) * beyond

    def switch(self) -> Value:
        """The value of the first test that is true, or else the default."""
        default = self._element.find("default")
        value = self._frame.read(default, default.get("value")) if default else 0.0
        for test in reversed(self._element.all("test")):
            value = where(self._holds(test), self._frame.read(test, test.get("value")), value)
        return self._delayed(value)

    def kinematic(self) -> Value:
        """A position that moves to the input through settings, each of which takes its time."""
        frame, element = self._frame, self._element
        settings = element.child("traverse").all("setting")
        positions, times_s = ([one.number(tag) for one in settings] for tag in ("position", "time"))
        if len(settings) < 2:
            raise element.error("needs two settings or more")
        scale = 1.0 if element.find("noscale") else positions[-1]
        target = clip(scale * self._number("input"), positions[0], positions[-1])
        earlier = frame[self._outputs[0]]
        if is_constant(earlier, target) or max(times_s[1:]) <= 0:
            return target
        if min(np.diff(positions)) <= 0:
            return unsupported(element.about("moves in flight, and its positions do not rise"))
        segments = list(zip(itertools.pairwise(positions), times_s[1:], strict=True))
        rates = [(end - start) / time_s for (start, end), time_s in segments if time_s > 0]
        if np.allclose(rates, rates[0], rtol=1e-12):
            moved = frame.rate_limited(earlier, target, rates[0], rates[0])
        else:
            clock_s = [0.0, *itertools.accumulate(max(one, 1e-3) for one in times_s[1:])]
            start_s, end_s = (interpolate(one, positions, clock_s) for one in (earlier, target))
            moved = interpolate(frame.rate_limited(start_s, end_s, 1.0, 1.0), clock_s, positions)
        # A segment that takes no time is a jump, all the way to the target.
        low, high = minimum(earlier, moved), maximum(earlier, moved)
        for start, end in (ends for ends, time_s in segments if time_s <= 0):
            moved = where((low < end) & (high > start), target, moved)
        return moved

    def pid(self) -> Value:
        """A PID controller, whose integral a trigger freezes or clears."""
        frame, element, error = self._frame, self._element, self._number("input")
        tag, usual = ("c1", "trap") if element.tag == "integrator" else ("ki", "ab2")
        trigger, gain = self._number("trigger", 0.0), element.find(tag)
        last = self._exchange("input", error)
        past = (error, last, self._exchange("earlier input", where(trigger < 0, 0.0, last)))
        weights = _INTEGRATION.get((gain and gain.get("type")) or usual, _INTEGRATION["ab2"])
        mean = sum(weight * one for weight, one in zip(weights, past, strict=False))
        change = where(abs(trigger) < 1e-6, self._number(tag, 0.0) * FRAME_S * mean, 0.0)
        frame.integrators[name := self._memory("integral")] = self._name
        frame[name] = integral = where(trigger < 0, 0.0, frame[name]) + change
        rate = self._number("pvdot") if element.find("pvdot") else (error - last) / FRAME_S
        kp, others = self._number("kp", 0.0), integral + self._number("kd", 0.0) * rate
        return kp * (error + others) if element.get("type") == "standard" else kp * error + others

    def lag_filter(self) -> Value:
        """c1 / (s + c1)"""
        return self._lagged(self._number("input"), self._number("c1"))

    def washout_filter(self) -> Value:
        """s / (s + c1)"""
        return self._filtered(self._number("input"), (1.0, 0.0), (1.0, self._number("c1")))

    def lead_lag_filter(self) -> Value:
        """(c1 s + c2) / (c3 s + c4), or the like with six coefficients for a second order."""
        count = 2 if self._element.tag == "lead_lag_filter" else 3
        numbers = [self._number(f"c{index + 1}") for index in range(2 * count)]
        return self._filtered(self._number("input"), numbers[:count], numbers[count:])

    def actuator(self) -> Value:
        """The input through a lag, a rate limit, a deadband, backlash, a bias and a delay."""
        frame, element, value = self._frame, self._element, self._number("input")
        if element.find("lag"):
            value = self._lagged(value, self._number("lag"))
        if limits := element.all("rate_limit"):
            rates = dict.fromkeys(("decr", "incr"), NO_RATE_LIMIT)
            for limit, sense in itertools.product(limits, rates):
                if limit.get("sense", sense).startswith(sense):
                    rates[sense] = frame.read(limit)
            name = self._memory("rate limit")
            frame[name] = value = frame.rate_limited(frame[name], value, *rates.values())
        value = _beyond(value, self._number("deadband_width", 0.0))
        if width := element.number("hysteresis_width", 0.0):
            name, play = self._memory("backlash"), width / 2 / frame.slack
            frame[name] = value = clip(frame[name], value - play, value + play)
        return self._delayed(value + self._number("bias", 0.0))

    def sensor(self) -> Value:
        """The input through a lag, a gain, a bias, a delay and quantisation."""
        element, value = self._element, self._number("input")
        for tag in ("noise", "drift_rate"):
            if element.number(tag, 0.0):
                return unsupported(element.child(tag).about("of a sensor is not supported"))
        if lag := element.number("lag", 0.0):
            value = self._lagged(value, lag)
        value = value * (element.number("gain", 0.0) or 1.0) + element.number("bias", 0.0)
        value = self._delayed(value)
        if (steps := element.find("quantization")) and (bits := steps.number("bits", 0.0)):
            low, high = steps.number("min", 0.0), steps.number("max", 0.0)
            size = (high - low) / 2 ** min(bits, 64)
            value = low + size * apply(
                "floor", apply("truediv", clip(value, low, high) - low, size)
            )
        return value

    def _number(self, tag: str, default: float | None = None) -> Value:
        return self._frame.number(self._element, tag, default)

    def _memory(self, what: str) -> str:
        return f"{self._name} ({self._element.serial}): {what}"

    def _exchange(self, what: str, value: Value) -> Value:
        return self._frame.exchange(self._memory(what), value)

    def _holds(self, test: Element) -> Value:
        conditions = [self._holds(one) for one in test.all("test")]
        for line in filter(str.strip, test.text.splitlines()):
            words = line.split()
            name = _SYMBOLS.get(words[1], words[1].lower()) if len(words) == 3 else ""
            if name not in COMPARISONS:
                raise test.error(f"has {line.strip()!r}, and should have the like of 'a/b GT 1'")
            conditions.append(COMPARISONS[name](*(self._frame.read(test, w) for w in words[::2])))
        logic = {"AND": operator.and_, "OR": operator.or_}.get(test.get("logic") or "AND")
        if not (conditions and logic):
            raise test.error('needs a condition, and its logic should be "AND" or "OR"')
        return reduce(logic, conditions)

    def _lagged(self, value: Value, rad_per_s: Value) -> Value:
        return self._filtered(value, (0.0, rad_per_s), (1.0, rad_per_s))

    def _filtered(
        self, value: Value, numerator: Sequence[Value], denominator: Sequence[Value]
    ) -> Value:
        """A transfer function in falling powers of s, by Tustin's rule."""
        order = len(denominator) - 1
        powers = [
            np.poly([1] * (order - n) + [-1] * n) * (2 / FRAME_S) ** (order - n)
            for n in range(order + 1)
        ]
        of_inputs, of_outputs = (np.array(one, object) @ powers for one in (numerator, denominator))
        inputs = [value]
        for age in range(order):
            inputs.append(self._exchange(f"input {age + 1}", inputs[-1]))
        names = [self._memory(f"output {age + 1}") for age in range(order)]
        outputs = [self._frame[name] for name in names]
        if is_constant(*inputs, *outputs, *numerator, *denominator) and denominator[-1]:
            output = value * numerator[-1] / denominator[-1]
        else:
            output = apply("truediv", of_inputs @ inputs - of_outputs[1:] @ outputs, of_outputs[0])
        self._frame.update(dict(zip(names, [output, *outputs], strict=False)))
        return output

    def _delayed(self, value: Value) -> Value:
        if not (delay := self._element.find("delay")):
            return value
        length = self._frame.read(delay) / (1 if delay.get("type") == "frames" else FRAME_S)
        if not is_constant(length) or length > MAX_DELAY_FRAMES:
            return unsupported(
                delay.about(f"should be constant, and {MAX_DELAY_FRAMES} frames at most")
            )
        for age in range(math.floor(length) - 1):  # JSBSim counts the present frame too
            value = self._exchange(f"delay {age + 1}", value)
        return value

    def _clipped(self, value: Value) -> Value:
        limits = self._element.find("clipto")
        if not (limits and limits.find("min") and limits.find("max")):
            return value
        low, high = (self._frame.number(limits, tag) for tag in ("min", "max"))
        if limits.get("type") == "cyclic":
            return where(low < high, low + apply("mod", value - low, high - low), value)
        return where(low <= high, clip(value, low, high), value)


KINDS: dict[str, Callable[[Component], Value]] = {
    "summer": Component.summer,
    "pure_gain": Component.pure_gain,
    "scheduled_gain": Component.scheduled_gain,
    "aerosurface_scale": Component.aerosurface_scale,
    "fcs_function": Component.fcs_function,
    "deadband": Component.deadband,
    "switch": Component.switch,
    "kinematic": Component.kinematic,
    "pid": Component.pid,
    "integrator": Component.pid,
    "lag_filter": Component.lag_filter,
    "washout_filter": Component.washout_filter,
    "lead_lag_filter": Component.lead_lag_filter,
    "second_order_filter": Component.lead_lag_filter,
    "actuator": Component.actuator,
    "sensor": Component.sensor,
}


def run_channel(frame: Frame, channel: Element) -> None:
    """Run a <channel>'s components in turn, where its `execute` property allows."""
    if channel.as_number(channel.get("execrate") or "1") > 1:
        raise channel.error("has an execrate above 1, which is not supported")
    if switch := channel.get("execute"):
        frame.is_executed = is_true(frame.read(channel, switch))
    for element in channel.all():
        Component(frame, element).run()
    frame.is_executed = True


def _beyond(value: Value, width: Value) -> Value:
    return value if is_equal(width, 0) else value - clip(value, -width / 2, width / 2)
