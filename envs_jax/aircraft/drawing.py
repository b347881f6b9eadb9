"""An aircraft's attitude as its pilot sees it."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HALF_VIEW_DEG = 30


def draw_attitude(axes: "Axes", attitude_rad: Any, commanded_rad: Any) -> None:
    """Draw an attitude indicator for a pitch and a roll, with the commanded horizon dashed."""

    def seen(points_deg: Any, angles_rad: Any) -> np.ndarray:
        """Points across and above the horizon, as they lie in the view."""
        pitch, roll = np.asarray(angles_rad)
        turn = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
        return turn @ (np.array(points_deg) - [0, np.degrees(pitch)]).T

    far = 10 * HALF_VIEW_DEG
    for side, colour in ((far, "#bfe0f5"), (-far, "#d9c3a0")):
        axes.fill(
            *seen([(-far, 0), (far, 0), (far, side), (-far, side)], attitude_rad), color=colour
        )
    for pitch_deg in (-20, -10, 10, 20):
        axes.plot(*seen([(-6, pitch_deg), (6, pitch_deg)], attitude_rad), color="0.35", linewidth=1)
    axes.plot(*seen([(-far, 0), (far, 0)], commanded_rad), "k--", linewidth=1)
    axes.plot([-16, -5, 0, 5, 16], [0, 0, -3, 0, 0], color="tab:red", linewidth=3)
    view = (-HALF_VIEW_DEG, HALF_VIEW_DEG)
    axes.set(xlim=view, ylim=view, aspect="equal", xticks=[], yticks=[])
    axes.set_xlabel("pitch {:+.1f}°, roll {:+.1f}°".format(*np.degrees(attitude_rad)))
