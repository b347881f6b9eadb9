"""The folder that holds a run. Nothing here imports JAX."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import filelock

from envs_jax import InputError
from jaxrl_flight.config import Config
from jaxrl_flight.config.files import as_toml, read_config_file
from jaxrl_flight.config.layers import TABLES, overlay
from jaxrl_flight.config.stored import completed, lacking
from jaxrl_flight.runs.checkpoint_slot import CheckpointSlot
from jaxrl_flight.runs.metadata import Metadata
from jaxrl_flight.runs.writing import make_folder, replacing, write_whole, writing

DEFAULT_PARENT = Path("runs")
CHECKPOINTS = ("best", "latest", "offline")
STEPS_FILE = "steps.npy"
CONTENTS = (
    "config.toml",
    "metrics.csv",
    "summary.json",
    "checkpoints",
    "inputs",
    "transitions.npz",
    STEPS_FILE,
    "learning_curve.png",
)


@dataclass(frozen=True)
class RunFolder:
    """The paths in a run folder, and the reading and writing of its settings."""

    path: Path

    @classmethod
    def existing(cls, path: str | Path) -> Self:
        """Open a run folder, and refuse a path that is not one."""
        folder = cls(Path(path).expanduser())
        if not folder.config_file.is_file() and not (folder.path / "checkpoints").is_dir():
            raise InputError(f"{path} is not a run folder: it has no config.toml or checkpoints")
        if (folder.path / "study.toml").exists():
            raise InputError(f"{path} is a study. The run of its best settings is its trial-N")
        return folder

    @classmethod
    def under_new_name(cls, config: Config) -> Self:
        """Create a new folder under runs/, named for the agent, the environment and the time.

        A number is appended if another run has just taken that name.
        """
        name = f"{name_for(config)}-{datetime.now():%Y%m%d-%H%M%S}"
        numbers = itertools.count(2)
        path = DEFAULT_PARENT / name
        with _refusing_unwritable(path):
            DEFAULT_PARENT.mkdir(exist_ok=True)
            while True:
                try:
                    path.mkdir()
                except FileExistsError:
                    path = DEFAULT_PARENT / f"{name}-{next(numbers)}"
                else:
                    return cls(path)

    @property
    def config_file(self) -> Path:
        """The path of config.toml, which holds the run's resolved settings."""
        return self.path / "config.toml"

    @property
    def metrics_file(self) -> Path:
        """The path of metrics.csv, which has a row for each seed at each evaluation."""
        return self.path / "metrics.csv"

    @property
    def summary_file(self) -> Path:
        """The path of summary.json, the final results, which only a finished run has."""
        return self.path / "summary.json"

    @property
    def checkpoints(self) -> dict[str, CheckpointSlot]:
        """The run's checkpoint slots by name: "best", "latest" and "offline"."""
        return {one: CheckpointSlot(self.path / "checkpoints" / one) for one in CHECKPOINTS}

    def new_evaluation(self) -> Path:
        """Return the first path evaluations/NUMBER that does not exist yet, without creating it."""
        paths = (self.path / "evaluations" / str(number) for number in itertools.count(1))
        return next(path for path in paths if not path.exists())

    @property
    def data_file(self) -> Path:
        """The path of the run's own copy of its logged training data."""
        return self._copy_of("data", "")

    @property
    def transitions_file(self) -> Path:
        """The path of transitions.npz, a Gymnasium environment's transitions as logged data."""
        return self.path / "transitions.npz"

    @property
    def steps_file(self) -> Path:
        """The path of steps.npy, the log of every step made on a real machine."""
        return self.path / STEPS_FILE

    def plot_file(self, name: str) -> Path:
        """Return the path for a plot: NAME.png, or NAME-2.png and so on to spare a user's file."""
        listing = self._users_pictures
        taken = json.loads(listing.read_bytes()) if listing.exists() else []
        names = itertools.chain([f"{name}.png"], (f"{name}-{n}.png" for n in itertools.count(2)))
        return self.path / next(one for one in names if one.casefold() not in taken)

    @property
    def _users_pictures(self) -> Path:
        return self.path / ".pictures-before-the-run"

    def check_unused(self) -> None:
        """Raise `InputError` if a new run would overwrite anything in this folder."""
        with _refusing_unwritable(self.path):
            taken = [name for name in CONTENTS if (self.path / name).exists()]
            if taken == ["inputs"] and self._copying_mark.exists():
                return  # copies that a run had made when it was killed, before it began
        if taken:
            raise InputError(
                f"{self.path} already holds {taken[0]}, and a run is never overwritten. Choose "
                "another --out" + ", or go on with that run by --resume" * self.config_file.exists()
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for one writer. The system drops the lock if the process is killed."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with _refusing_unwritable(self.path):
            make_folder(self.path)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(f"another process is training in {self.path}") from None
        try:
            yield
        finally:
            lock.release()

    def read_config(self) -> Config:
        """Read the run's config.toml, filling in missing settings as the run was trained."""
        # The checkpoint comes first, since a later release's settings would only be called unknown.
        saved, written = self._saved_settings(), read_config_file(self.config_file)
        return Config(**completed(_filled(written, saved)) if saved else written)

    def trained_with(self, metadata: Metadata) -> Config:
        """Return the config stored in a checkpoint's metadata, with `init_from` cleared.

        No other folder that the config names is read.
        """
        return Config(**completed(self._with_twin(metadata.config)) | {"init_from": None})

    def for_resume(self, config: Config) -> Config:
        """Return `config` adjusted for resuming this run, with the folder's copies of its inputs.

        Settings added to the library since the run began get the values that it was trained with.
        """
        if saved := self._saved_settings():
            config = config.without_settings_newer_than(self._with_twin(saved))
            if not config.is_given("learner_devices"):
                config = config.with_learner_devices(saved["learner_devices"])
        return self.with_own_files(config)

    def _with_twin(self, saved: dict[str, Any]) -> dict[str, Any]:
        if any(lacking(saved).values()):
            with suppress(InputError):  # a checkpoint can be used without that file
                return _filled(saved, read_config_file(self.config_file))
        return saved

    def _saved_settings(self) -> dict[str, Any]:
        metadata = Metadata.read(self.checkpoints["latest"])
        return metadata.config if metadata else {}

    def write_config(self, config: Config) -> None:
        """Write config.toml, naming the folder's own copies of its inputs, so it stands alone."""
        if not self.config_file.exists():
            names = (path.name.casefold() for path in self.path.iterdir())
            if pictures := [name for name in names if name.endswith(".png")]:
                write_whole(self._users_pictures, json.dumps(pictures))
        own = RunFolder(Path()).with_own_files(config)
        write_whole(self.config_file, as_toml(own.to_dict()))
        self._copying_mark.unlink(missing_ok=True)

    def with_own_files(self, config: Config) -> Config:
        """Return `config` with each input file's path replaced by that of this folder's copy."""
        files = config.input_files.items()
        return config.with_files({name: str(self._copy_of(name, path)) for name, path in files})

    def keep_copies(self, config: Config) -> None:
        """Copy the input files that `config` names into the folder's inputs/.

        Logged data is not copied here, but stored once it has been read.
        """
        stems = {}
        for name, path in config.input_files.items():
            copy = self._copy_of(name, path)
            with writing(copy):
                self._copying_mark.touch()
                copy.parent.mkdir(exist_ok=True)
            if name != "data":
                with replacing(copy) as partial:
                    settings = config.env if name.startswith("env.") else config.run
                    partial.write_bytes(settings.copy_of(Path(path)))
                stems[copy.stem] = Path(path).stem
                write_whole(self._original_stems, json.dumps(stems))

    def original_stem(self, stem: str) -> str:
        """Return what the file was called whose copy in inputs/ has this stem, without a suffix."""
        listing = self._original_stems
        return json.loads(listing.read_bytes()).get(stem, stem) if listing.exists() else stem

    @property
    def _original_stems(self) -> Path:
        return self.path / ".names-of-inputs"

    @property
    def _copying_mark(self) -> Path:
        """It tells `inputs` that we began from a folder of that name that is the user's own."""
        return self.path / ".copying-inputs"

    def _copy_of(self, setting: str, path: str) -> Path:
        # The suffixes say how to read it, as in .tfs.gz.
        name = setting.removeprefix("env.") + "".join(Path(path).suffixes)
        return self.path / "inputs" / ("data.npz" if setting == "data" else name)


def is_stored_config(path: Path) -> bool:
    """Check whether a config file is the one that a run folder or a study was stored with."""
    beside = (path.with_name(name) for name in ("checkpoints", "metrics.csv", "study.toml"))
    return path.name in ("config.toml", "study.toml") and any(one.exists() for one in beside)


def name_for(config: Config) -> str:
    """Join the names of the agent and the environment into the name of a folder."""
    return "-".join(re.findall(r"\w+", f"{config.agent_name} {config.env_name}"))


def _filled(settings: dict[str, Any], twin: dict[str, Any]) -> dict[str, Any]:
    """`settings`, with those of its agent and environment that only its other copy has."""
    settings, twin = overlay(settings), overlay(twin)
    absent = lacking(settings)
    for table in TABLES:
        if twin[table].get("name") == settings[table].get("name"):
            known = absent.get(table, {}).keys() & twin[table].keys()
            settings[table] |= {name: twin[table][name] for name in known}
    return settings


@contextmanager
def _refusing_unwritable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot use {path} as the run folder: {error.strerror}") from None
