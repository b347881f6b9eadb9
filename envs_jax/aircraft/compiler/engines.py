"""Turbine, piston, turboprop and electric engines, which are running."""

import math

from envs_jax.aircraft.compiler.aerodynamics import Load
from envs_jax.aircraft.compiler.air import M_PER_FT, Flow
from envs_jax.aircraft.compiler.document import Element
from envs_jax.aircraft.compiler.expressions import Value, clip, maximum, minimum, where
from envs_jax.aircraft.compiler.functions import evaluate, run_function, run_functions
from envs_jax.aircraft.compiler.mass import Mass
from envs_jax.aircraft.compiler.properties import FRAME_S, Frame
from envs_jax.aircraft.compiler.tables import interpolate, look_up
from envs_jax.aircraft.compiler.thrusters import Propeller, Thruster

# JSBSim's roundings.
PA_PER_PSF, PA_PER_INHG, STANDARD_PA, WATTS_PER_HP = 47.88, 3386.38, 101320.73, 745.7
M3_PER_IN3 = (M_PER_FT / 12) ** 3
# A piston engine's efficiency by its ratio of fuel to air, unless its file has a MIXTURE table.
MIXTURE_EFFICIENCY = {
    0.05: 0.0,
    0.05137: 0.00862,
    0.05179: 0.21552,
    0.0543: 0.48276,
    0.05842: 0.7069,
    0.06312: 0.83621,
    0.06942: 0.93103,
    0.07786: 1.0,
    0.08845: 1.0,
    0.0927: 0.98276,
    0.1012: 0.93103,
    0.11455: 0.72414,
    0.12158: 0.4569,
    0.12435: 0.23276,
    0.125: 0.0,
}
# An engine keeps the functions with these names under its own properties.
_OWN_FUNCTIONS = (
    "IdleThrust",
    "MilThrust",
    "AugThrust",
    "Injection",
    "EnginePowerVC",
    *(f"N{spool}Spool{way}" for spool in "12" for way in ("Up", "Down")),
)
_NOT_MODELLED = ("rocket_engine", "brushless_dc_motor", "nozzle", "rotor")


def engine_load(frame: Frame, mount: Element, index: int, flow: Flow, mass: Mass) -> Load:
    """Run an <engine> with its <thruster>, and return their load."""
    thruster = mount.child("thruster")
    for part in (*mount.all(*_NOT_MODELLED), *thruster.all(*_NOT_MODELLED)):
        raise part.error("is not supported")
    kinds = mount.all("turbine_engine", "piston_engine", "turboprop_engine", "electric_engine")
    if not kinds:
        raise mount.error("needs a turbine, piston, turboprop or electric engine")
    engine = _Engine(frame, kinds[0], index, flow)
    if kinds[0].tag == "turbine_engine":
        if propeller := thruster.find("propeller"):
            raise propeller.error("on a <turbine_engine> is not supported")
        load = Thruster(frame, thruster, index, flow, mass).direct(engine.turbine_lbs())
    else:
        shaft = Propeller(frame, thruster, index, flow, mass)
        power = {"piston_engine": engine.piston_hp, "turboprop_engine": engine.turboprop_hp}
        load = shaft.driven(power.get(kinds[0].tag, engine.electric_hp)(shaft.engine_rpm))
    run_functions(frame, kinds[0], "post")
    return load


class _Engine:
    def __init__(self, frame: Frame, element: Element, index: int, flow: Flow) -> None:
        self._frame, self._element, self._index, self._air = frame, element, index, flow.air
        self._name = f"propulsion/engine[{index}]"
        self._throttle = frame[f"fcs/throttle-pos-norm[{index}]"]
        self._own: dict[str, Value] = {}
        frame[f"{self._name}/set-running"] = 1.0
        for function in element.all("function"):
            if (name := function.get("name")) in _OWN_FUNCTIONS:
                self._own[name] = frame[f"{self._name}/{name}"] = evaluate(frame, function)
            elif (function.get("type") or "pre") == "pre":
                run_function(frame, function)

    def turbine_lbs(self) -> Value:
        element, afterburner = self._element, clip(self._throttle - 1, 0.0, 1.0)
        throttle = minimum(self._throttle, 1.0)
        idle, top = element.number("idlen2", 60.0), element.number("maxn2", 100.0)
        if top <= idle:
            raise element.error("needs a <maxn2> above its <idlen2>")
        earlier = (self._setting("n2", top) - idle) / (top - idle)
        slowness = 1 - minimum(earlier + 0.1, 1.0)
        rate = (90 / (element.number("bypassratio", 0.0) + 3)) / (
            2 - self._frame["atmosphere/sigma"] + 3 * slowness * slowness * slowness
        )
        least, most = element.number("idlen1", 30.0), element.number("maxn1", 100.0)
        self._spooled("1", least + throttle * (most - least), 2.4 * rate, rate)
        n2 = self._spooled("2", idle + throttle * (top - idle), 3 * rate, rate)
        share, rated_lbs = (n2 - idle) / (top - idle), element.number("milthrust", 1e4, "LBS")
        idle_lbs = rated_lbs * self._function("IdleThrust")
        dry_lbs = idle_lbs + (rated_lbs - idle_lbs) * self._function("MilThrust") * share * share
        bleed, method = (
            self._setting("bleed-factor", element.number("bleed", 0.0)),
            element.number("augmethod", 0.0),
        )
        if not (method == 2 or (method == 1 and element.number("augmented", 0.0) == 1)):
            return dry_lbs * (1 - bleed)
        is_lit = afterburner > 0 if method == 2 else (throttle > 0.99) & (n2 > 97)
        was_lit = self._frame.exchange(f"{self._name}: afterburner", where(is_lit, 1.0, 0.0))
        dry_lbs = dry_lbs * (1 - bleed * (1 - was_lit))
        wet_lbs = element.number("maxthrust", 1e4, "LBS") * self._function("AugThrust")
        return dry_lbs + (wet_lbs - dry_lbs) * (
            afterburner if method == 2 else where(is_lit, 1.0, 0.0)
        )

    def piston_hp(self, rpm: Value) -> Value:
        """In SI units, but for the stroke in inches."""
        frame, element, air = self._frame, self._element, self._air
        if element.number("numboostspeeds", 0.0) >= 1 and element.number("ratedboost1", 0.0) > 0:
            raise element.child("numboostspeeds").error("of a supercharger is not supported")
        idle_rpm, top_rpm = element.positive("idlerpm", 600.0), element.positive("maxrpm", 2800.0)
        stroke_in = element.positive("stroke", 4.375, "IN")
        volume_in3 = element.positive("displacement", 360.0, "IN3")
        filling = element.positive("volumetric-efficiency", 0.85)
        top_inhg = element.positive("maxmp", 28.5, "INHG")
        friction_hp = element.number("static-friction", 1.5, "HP")
        hp_per_pa_rpm = volume_in3 * M3_PER_IN3 / (22371 * element.positive("cycles", 4.0))

        def friction_pa(rpm: Value) -> Value:
            piston_m_per_s = rpm * (stroke_in / 360 * M_PER_FT)
            dynamic_pa = element.number("dynamic-fmep", 18400.0, "PA") * piston_m_per_s
            return dynamic_pa + element.number("static-fmep", 46500.0, "PA")

        # The intake is three impedances in series: the air box, the throttle and the cylinders.
        cylinders = 360 * element.positive("peak-piston-speed", 100.0) / stroke_in
        air_box = element.number("air-intake-impedance-factor", -1.0)
        if air_box < 0:
            air_box = cylinders / top_rpm * (STANDARD_PA / (min(top_inhg, 29.9) * PA_PER_INHG) - 1)
        idle_pa = element.positive("minmp", 6.5, "INHG") * PA_PER_INHG
        closed = cylinders / idle_rpm * (STANDARD_PA / idle_pa - 1) - air_box
        shut = 1 - self._throttle
        intake = self._setting("air-intake-impedance-factor", air_box) + shut * shut * closed
        ambient_pa = air.pressure_psf * PA_PER_PSF
        ram = self._setting("ram-air-factor", element.number("ram-air-factor", 1.0))
        ram_pa = ambient_pa + ram * (frame["propulsion/pt-lbs_sqft"] * PA_PER_PSF - ambient_pa)
        manifold_pa = self._setting("map-pa", 0.6 * STANDARD_PA)
        lag_s = max(element.number("man-press-lag", 1.0), FRAME_S)
        target_pa = ram_pa * cylinders / (cylinders + intake * rpm)
        manifold_pa = manifold_pa + (target_pa - manifold_pa) * (FRAME_S / lag_s)
        frame.update(
            {
                f"{self._name}/map-pa": manifold_pa,
                f"{self._name}/map-inhg": manifold_pa / PA_PER_INHG,
            }
        )

        lost_pa = (29.92 - top_inhg) * PA_PER_INHG * filling + friction_pa(top_rpm)
        gross_hp = (
            element.number("maxhp", 200.0, "HP") + lost_pa * hp_per_pa_rpm * top_rpm - friction_hp
        )
        usual = 1.1 * volume_in3 * top_rpm * filling * top_inhg / 29.92 / (9411 * gross_hp)
        consumption = self._setting("bsfc-lbs_hphr", element.positive("bsfc", usual, "LBS/HP*HR"))
        filling = self._setting("volumetric-efficiency", filling)
        compression = element.positive("compression-ratio", 8.5)
        residual = minimum(ambient_pa / manifold_pa, compression)
        breathing = filling * (0.3 + (compression - residual) / max(compression - 1, 1e-9)) / 1.3
        density = manifold_pa / (287.3 / 1.8 * air.temperature_r)
        air_kg_per_s = rpm * (volume_in3 * M3_PER_IN3 / 120) * breathing * density
        fuel_ratio = (
            frame[f"fcs/mixture-pos-norm[{self._index}]"] * (1.3 * 101325 / 14.7) / ambient_pa
        )
        if table := element.find("table", "MIXTURE"):
            efficiency = look_up(table, fuel_ratio)
        else:
            efficiency = interpolate(
                fuel_ratio, [*MIXTURE_EFFICIENCY], [*MIXTURE_EFFICIENCY.values()]
            )
        fuel_pps = frame[f"{self._name}/fuel-flow-rate-pps"] = 2.2046 * air_kg_per_s * fuel_ratio
        firing_hp = (
            3600 * fuel_pps / consumption * efficiency - friction_pa(rpm) * hp_per_pa_rpm * rpm
        )
        pumping_hp = (manifold_pa - ambient_pa) * filling * hp_per_pa_rpm * rpm
        return (
            where(rpm > 0.8 * idle_rpm, firing_hp, 0.0)
            + pumping_hp
            - self._setting("friction-hp", friction_hp)
        )

    def turboprop_hp(self, rpm: Value) -> Value:
        element = self._element
        idle, top = element.number("idlen1", 30.0), element.number("maxn1", 100.0)
        n1, lag_s = self._setting("n1", top), element.positive("n1idle_max_delay", 1.0)
        gap = idle + self._within_torque_limit() * (top - idle) - n1
        rising, falling = (-math.expm1(-FRAME_S / one) for one in (lag_s, 2.4 * lag_s))
        n1 = self._frame[f"{self._name}/n1"] = n1 + gap * where(gap > 0, rising, falling)
        table = element.find("table", "EnginePowerVC")
        of_air = evaluate(self._frame, table) if table else self._function("EnginePowerVC")
        power_hp = look_up(element.child("table", "EnginePowerRPM_N1"), rpm, n1) * of_air
        return minimum(power_hp, element.positive("maxpower"))

    def electric_hp(self, rpm: Value) -> Value:
        watts = self._element.number("power", WATTS_PER_HP, "WATTS") * self._throttle
        return where(rpm > 0.1, watts, maximum(watts, 0.0)) / WATTS_PER_HP

    def _within_torque_limit(self) -> Value:
        """The throttle, which a limiter eases back while the torque is too high."""
        if (most := self._element.number("ielumaxtorque", 0.0)) <= 0:
            return self._throttle
        frame, name = self._frame, f"{self._name}: throttle"
        is_over = abs(frame[f"{self._name}/propeller-torque-ftlb"]) > most * frame.slack
        was_limiting = frame[f"{self._name}/ielu_intervent"] > 0.5 * frame.slack
        is_limiting = (is_over | was_limiting) & (self._throttle >= frame[name])
        eased = frame[name] + where(is_over, -0.1, 0.05) * FRAME_S
        frame[name] = where(is_limiting, eased, self._throttle)
        frame[f"{self._name}/ielu_intervent"] = where(is_limiting, 1.0, 0.0)
        return frame[name]

    def _setting(self, name: str, default: float) -> Value:
        return self._frame.setting(f"{self._name}/{name}", default)

    def _function(self, name: str) -> Value:
        if name not in self._own:
            raise self._element.error(f'needs a <function name="{name}">')
        return self._own[name]

    def _spooled(self, spool: str, target: Value, down: Value, up: Value) -> Value:
        down, up = self._own.get(f"N{spool}SpoolDown", down), self._own.get(f"N{spool}SpoolUp", up)
        speed = self._frame.rate_limited(self._setting(f"n{spool}", 100.0), target, down, up)
        self._frame[f"{self._name}/n{spool}"] = speed
        return speed
