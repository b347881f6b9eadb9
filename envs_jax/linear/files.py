"""A plant's file as a table of values by name, whatever its format."""

import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from envs_jax.archives import read_arrays
from envs_jax.settings import InputError
from envs_jax.user_files import read_toml, reading

MAX_FILE_BYTES = 64 * 2**20
MATLAB_LINE = "[A,B,C,D,Ts] = ssdata(sys); save('plant.mat','A','B','C','D','Ts','-v7')"


def read_plant_file(path: Path, known: Collection[str]) -> dict[str, Any]:
    """A saved workspace may hold anything, so from those only `known` names are taken."""
    readers = {".toml": _read_toml, ".npz": _read_npz, ".mat": _read_mat}
    if path.suffix.lower() not in readers:
        raise InputError(f"{path}: a plant's file should end in .toml, .npz or .mat")
    with reading(path, MAX_FILE_BYTES):
        return readers[path.suffix.lower()](path, {name.lower() for name in known})


def _read_toml(path: Path, known: Collection[str]) -> dict[str, Any]:
    return read_toml(path, MAX_FILE_BYTES)


def _read_npz(path: Path, known: Collection[str]) -> dict[str, Any]:
    arrays = read_arrays(path, lambda name: name.lower() in known, MAX_FILE_BYTES, text_too=True)
    return {name: values.tolist() for name, values in arrays.items()}


def _read_mat(path: Path, known: Collection[str]) -> dict[str, Any]:
    try:
        saved = scipy.io.loadmat(path)
    except NotImplementedError:
        raise InputError(f"{path} was saved with -v7.3. In MATLAB, run: {MATLAB_LINE}") from None
    except (scipy.io.matlab.MatReadError, ValueError, TypeError, IndexError, zlib.error) as error:
        raise InputError(f"{path} is not a whole MATLAB file: {error}") from None
    variables = {name: value for name, value in saved.items() if not name.startswith("__")}
    structs = [one for one in variables.values() if "a" in map(str.lower, one.dtype.names or ())]
    if "a" not in map(str.lower, variables) and len(structs) == 1 and structs[0].size == 1:
        variables = {name: structs[0][name].item() for name in structs[0].dtype.names}
    if "a" not in map(str.lower, variables):
        raise InputError(
            f"{path} has no matrix A. An ss object cannot be read outside MATLAB, so save its "
            f"matrices: {MATLAB_LINE}"
        )
    return {
        name: _from_matlab(name, one) for name, one in variables.items() if name.lower() in known
    }


def _from_matlab(name: str, value: Any) -> Any:
    values = value.toarray() if scipy.sparse.issparse(value) else value
    if values.dtype.kind in "OU":  # a cell array of text, or the rows of a char array
        return ["".join(map(str, np.ravel(one))).strip() for one in values.ravel()]
    if name.lower() not in tuple("abcd"):
        return values.ravel().tolist()
    # MATLAB stacks models along the last axis.
    return (np.moveaxis(values, -1, 0) if values.ndim == 3 else values).tolist()
