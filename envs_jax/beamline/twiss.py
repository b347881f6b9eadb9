"""Monitors and correctors from a MAD-X twiss file."""

from pathlib import Path

import numpy as np
import pandas as pd

from envs_jax.beamline.line import Device
from envs_jax.importing import import_extra
from envs_jax.settings import InputError
from envs_jax.user_files import reading

MAX_BYTES = 2**28


def twiss_devices(path: Path, plane: str) -> tuple[list[Device], list[Device]]:
    """The monitors and the correctors that work in `plane`, found by their keywords."""
    axis, initial = ("X", "H") if plane == "horizontal" else ("Y", "V")
    columns = ["NAME", "KEYWORD", f"BET{axis}", f"MU{axis}"]
    table = _read(path)
    for column in columns:
        if column not in table.columns:
            raise InputError(
                f"{path} has no column {column}, which env.plane = {plane} needs. In MAD-X: "
                f"select, flag=twiss, column={','.join(columns).lower()};"
            )

    def devices(kind: str) -> list[Device]:
        rows = table[table["KEYWORD"].astype(str).str.upper().isin([kind, initial + kind])]
        if rows.empty:
            raise InputError(
                f"{path} has no {kind} or {initial}{kind}, which env.plane = {plane} needs"
            )
        optics = rows[columns[2:]].apply(pd.to_numeric, errors="coerce").to_numpy(float)
        found = [Device(str(name), *pair) for name, pair in zip(rows["NAME"], optics, strict=True)]
        for name, beta_m, phase_turns in found:
            if not (0 < beta_m < np.inf and np.isfinite(phase_turns)):
                raise InputError(
                    f"{path}: {name} has {columns[2]} = {beta_m} and {columns[3]} = {phase_turns}. "
                    "Both should be finite, and the first above zero"
                )
        return found

    return devices("MONITOR"), devices("KICKER")


def _read(path: Path) -> pd.DataFrame:
    tfs = import_extra("tfs", "twiss")
    try:
        with reading(path, MAX_BYTES):
            table = tfs.read(path)
    except InputError:
        raise
    except Exception as error:  # tfs-pandas lets through whatever its parsing meets
        raise InputError(
            f"{path} is not a TFS file as MAD-X writes it, with @ lines, then a * line of names "
            f"and a $ line of types, and nothing before them: {str(error).strip()}"
        ) from None
    return pd.DataFrame(table).rename(columns=str.upper)
