"""The flight report's figures: maps over the envelope, a manoeuvre, and its animation."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from envs_jax.aircraft.env import ALPHA_INDEX, DISPLAYED, OUTPUT_LABELS, AircraftEnv
from envs_jax.aircraft.envelope import AIRSPEEDS, ALTITUDES
from jaxrl_flight.evaluation.animation import Animation
from jaxrl_flight.evaluation.frames import render_states
from jaxrl_flight.suites.flight.results import FlightResults
from jaxrl_flight.synthesis.flight.flights import Flown

ANIMATION_FRAMES, FRAME_S = 40, 0.25
# A margin that is larger than these is drawn as if it were not.
LARGEST_DB, LARGEST_DEG = 20, 90


def plot_margin_maps(env: AircraftEnv, results: Mapping[str, FlightResults]) -> Figure:
    """Map each controller's least margins of any loop over altitude and airspeed."""
    maps = {
        label: {
            "gain margin (dB)": one.margins.gain_db.min(axis=1).clip(max=LARGEST_DB),
            "phase margin (°)": one.margins.phase_deg.min(axis=1).clip(max=LARGEST_DEG),
            "disk margin (dB)": one.margins.disk_db.clip(max=LARGEST_DB),
        }
        for label, one in results.items()
    }
    return _maps(env, maps, "viridis", "The least margin of any loop. Dots are the design's points")


def plot_error_maps(env: AircraftEnv, results: Mapping[str, FlightResults]) -> Figure:
    """Map each controller's errors in the Monte Carlo flights, and its sideslip in the steps."""
    count, maps = ALTITUDES * AIRSPEEDS, {}
    for label, one in results.items():
        points = np.arange(len(one.rough.is_lost)) % count
        flights = np.where(found := np.bincount(points, minlength=count), found, np.nan)
        pitch, roll = (
            np.bincount(points, each, count) / flights for each in one.rough.mean_error[:2]
        )
        maps[label] = {
            "mean |pitch error| (°)": pitch,
            "mean |roll error| (°)": roll,
            "peak sideslip in steps (°)": one.steps.peak_error[2].reshape(count, -1).max(axis=1),
        }
    return _maps(
        env, maps, "magma_r", "Errors in the Monte Carlo flights, and in the largest steps"
    )


def _maps(
    env: AircraftEnv, maps: Mapping[str, Mapping[str, np.ndarray]], colours: str, title: str
) -> Figure:
    envelope, names = env.envelope, list(next(iter(maps.values())))
    figure = Figure(figsize=(11, 1.2 + 2.4 * len(maps)), layout="constrained")
    grid = figure.subplots(len(maps), len(names), sharex=True, sharey=True, squeeze=False)
    speeds, altitudes = envelope.airspeed_kt, envelope.altitude_ft / 1000
    for name, column in zip(names, grid.T, strict=True):
        values = np.ma.masked_invalid([one[name] for one in maps.values()])
        for label, axes, each in zip(maps, column, values, strict=True):
            style = {"cmap": colours, "vmin": values.min(), "vmax": values.max()}
            drawn = axes.scatter(speeds, altitudes, c=each, s=260, marker="s", **style)
            axes.plot(
                speeds[envelope.design_points],
                altitudes[envelope.design_points],
                "w.",
                markersize=3,
            )
            axes.margins(0.08, 0.12)
            if name == names[0]:
                axes.set_ylabel(f"{label}\naltitude (1,000 ft)")
        column[-1].set_xlabel("calibrated airspeed (kt)")
        figure.colorbar(drawn, ax=list(column), location="top", label=name, ticks=MaxNLocator(4))
    figure.suptitle(title)
    return figure


def plot_manoeuvre(
    env: AircraftEnv, flights: Mapping[str, Flown], in_jsbsim: Mapping[str, Flown], title: str
) -> Figure:
    """Plot each controller's outputs, errors and commands in one flight, with JSBSim's dotted."""
    figure = Figure(figsize=(11, 11), layout="constrained")
    grid = figure.subplots(6, 2, sharex=True)
    first = next(iter(flights.values()))
    time_s = np.arange(len(first.commands)) * env.plant.dt_s
    labels = [
        *OUTPUT_LABELS,
        *(f"error of {one}" for one in OUTPUT_LABELS[:3]),
        "angle of attack (°)",
    ]
    labels += ["elevator", "aileron", "rudder", "throttle"]
    panels = [*grid[:4, 0], *grid[:4, 1], *grid[4:].ravel()]
    for index, label in enumerate(flights):
        for source, style, suffix in ((flights, "-", ""), (in_jsbsim, ":", " in JSBSim")):
            if flown := source.get(label):
                outputs, errors = (
                    DISPLAYED * one[:, :4, 0] for one in (flown.readings, flown.errors)
                )
                alpha_deg = np.degrees(flown.readings[:, ALPHA_INDEX])
                signals = np.hstack([outputs, errors[:, :3], alpha_deg, flown.actions[:, :4, 0]])
                for axes, values in zip(panels, signals.T, strict=True):
                    axes.plot(
                        time_s,
                        values,
                        style,
                        color=f"C{index}",
                        linewidth=1.6 if suffix else 0.9,
                        label=label + suffix,
                        zorder=9 - index,
                    )
    for axes, values in zip(panels, DISPLAYED[:, None] * first.commands[..., 0].T, strict=False):
        axes.plot(time_s, values, "k--", linewidth=0.8, label="command")
    for axes, label in zip(panels, labels, strict=True):
        axes.set_ylabel(label)
        axes.grid()
    for axes in grid[-1]:
        axes.set_xlabel("time (s)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(title)
    return figure


def animate_flight(env: AircraftEnv, flown: Flown) -> bytes:
    """Return a GIF of one flight: an attitude indicator, and the outputs with their commands."""
    stride = len(flown.commands) // ANIMATION_FRAMES
    states = Flown(*(one[::stride, :, 0] for one in flown))
    frames = render_states(env, None, states, range(len(states.commands)), stride * env.plant.dt_s)
    return Animation(frames, FRAME_S).as_gif()
