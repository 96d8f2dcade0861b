"""Storing a search's trials as an Optuna study in SQLite, and choosing the next candidate."""

from __future__ import annotations

import logging
import math
import os
import random
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from transform_dsl.analysis.identity import is_same_ir
from transform_dsl.dialects.reading import parse_module
from transform_dsl.errors import BadInput, Location, missing_extra
from transform_dsl.recipe import parse_recipe
from transform_dsl.tuning.jobs import Status
from transform_dsl.tuning.locks import try_lock

try:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
    from optuna.exceptions import StorageInternalError
    from optuna.trial import TrialState
    from sqlalchemy.exc import DatabaseError
except ImportError:
    raise missing_extra("tune", "tuning") from None

FORMAT = 1
_NAME = "transform-dsl"
_APPLICATION_ID = 0x7464736C  # "tdsl", in SQLite's header
_RANDOM_TRIALS = 8

Point = tuple[int, ...]  # for each parameter, the position of its value among the choices


class Trial(NamedTuple):
    params: dict[str, Any]
    status: Status
    seconds: float | None = None
    digest: str | None = None  # of the IR
    reason: str = ""


class Study:
    """A trial is stored in one transaction when it ends, so a kill loses only those still running."""

    def __init__(self, stored: optuna.Study, space: Mapping[str, Sequence[Any]], seed: int) -> None:
        self._stored, self.space = stored, space
        self._distributions = {name: _distribution(choices) for name, choices in space.items()}
        past = stored.get_trials(states=[TrialState.COMPLETE])
        self.trials = [Trial(**trial.user_attrs) for trial in past]
        self._taken = {self._point(trial.params) for trial in self.trials}
        self._random = random.Random(seed + len(past))
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=self._random.getrandbits(32))
        self._model = _create_study(sampler=sampler)  # in memory, so that asking stores nothing
        self._model.add_trials(past)

    def _point(self, params: Mapping[str, Any]) -> Point:
        return tuple(list(choices).index(params[name]) for name, choices in self.space.items())

    def propose(self, first: Mapping[str, Any]) -> dict[str, Any] | None:
        """Parameters that were not proposed before, starting with `first`; None when there are no more."""
        if len(self._taken) >= math.prod(map(len, self.space.values())):
            return None
        point = self._point(first)
        if point in self._taken:
            asked = self._model.ask(self._distributions)
            self._model.tell(asked, state=TrialState.FAIL)  # `record` adds it anew
            point = tuple(asked.params[name] for name in self.space)
        while point in self._taken:
            point = self._near_the_best() or tuple(self._random.randrange(len(c)) for c in self.space.values())
        self._taken.add(point)
        return {name: choices[position] for (name, choices), position in zip(self.space.items(), point)}

    def _near_the_best(self) -> Point | None:
        """An untried point one parameter away from a fast one. The sampler repeats itself in a small space."""
        for trial in sorted((t for t in self.trials if t.seconds), key=lambda t: t.seconds or 0):
            point = self._point(trial.params)
            moves = [(axis, to) for axis, choices in enumerate(self.space.values()) for to in range(len(choices))]
            self._random.shuffle(moves)
            for axis, to in sorted(moves, key=lambda move: abs(move[1] - point[move[0]])):
                if (moved := (*point[:axis], to, *point[axis + 1 :])) not in self._taken:
                    return moved
        return None

    def record(self, trial: Trial) -> None:
        finished = optuna.trial.create_trial(
            params=dict(zip(self.space, self._point(trial.params))),
            distributions=self._distributions,
            value=trial.seconds or math.inf,
            user_attrs=trial._asdict(),
        )
        self._stored.add_trial(finished)
        self._model.add_trial(finished)
        self.trials.append(trial)


def magnitudes(choices: Sequence[Any]) -> Sequence[float] | None:
    """A number for each choice, if all are numbers, or all are sizes by one rule such as `{vectors: 2}`."""
    while all(
        isinstance(choice, dict) and len(choice) == 1 and choice.keys() == choices[0].keys() for choice in choices
    ):
        choices = [amount for choice in choices for amount in choice.values()]
    return choices if all(type(choice) in (int, float) for choice in choices) else None


def _distribution(choices: Sequence[Any]) -> BaseDistribution:
    """Numeric choices are ordered, so that the sampler can expect similar times from neighbouring values."""
    if magnitudes(choices) is not None:
        return IntDistribution(0, len(choices) - 1)
    return CategoricalDistribution(range(len(choices)))


def _create_study(**options: Any) -> optuna.Study:
    """Optuna logs each study that it opens. Drop those lines for ours alone, and leave the host's log levels be."""

    def is_about_another(record: logging.LogRecord) -> bool:
        return _NAME not in record.getMessage()

    with ExitStack() as filters:
        for module in (optuna.Study, optuna.storages.InMemoryStorage, optuna.storages.RDBStorage):
            logger = logging.getLogger(module.__module__)
            logger.addFilter(is_about_another)
            filters.callback(logger.removeFilter, is_about_another)
        return optuna.create_study(study_name=_NAME, load_if_exists=True, **options)


@contextmanager
def open_study(
    path: Path | None, identity: Mapping[str, str], space: Mapping[str, Sequence[Any]], seed: int
) -> Iterator[Study]:
    """The study at `path`, new or resumed, or with no path one in memory.

    `identity` holds what the times depend on, such as the payload and the CPU. A stored study must agree with it.
    """
    with ExitStack() as stack:
        place = Location(str(path))
        try:
            stored = _create_study(storage=_storage(path.resolve(), stack) if path else None)
            _check_identity(stored, identity, place)
            yield Study(stored, space, seed)
        except (sqlite3.Error, DatabaseError, StorageInternalError) as error:
            cause = f"cannot use it as a study: {getattr(error.__cause__ or error, 'orig', error)}"
            raise BadInput(cause, place, "name another file with --study, in a writable folder with room") from None


def _storage(path: Path, stack: ExitStack) -> optuna.storages.RDBStorage:
    _lock(path, stack)
    with closing(sqlite3.connect(path)) as database:
        # This first read also rolls back a write that a kill cut short, which may leave the file empty.
        (owner,) = database.execute("PRAGMA application_id").fetchone()
        if not path.stat().st_size:
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        elif owner != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's file")
    connect = partial(sqlite3.connect, path, check_same_thread=False)  # a URL would misread "?" in the path
    alembic = logging.getLogger("alembic")
    with ExitStack() as restoring:
        restoring.callback(alembic.setLevel, alembic.level)  # Optuna sets it
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": connect})
    stack.callback(storage.engine.dispose)
    return storage


def _lock(study: Path, stack: ExitStack) -> None:
    """Lock a file beside the study. On macOS and NFS, a lock on the study itself would shut out SQLite's own."""
    marker = study.with_name(f"{study.name}-running")
    # The search that held it may have removed it between our opening it and our locking it.
    if not try_lock(marker, stack) or not marker.exists():
        raise sqlite3.OperationalError("another search is using it")

    @stack.callback
    def remove() -> None:
        with suppress(OSError):
            if not marker.stat().st_size:
                os.unlink(marker)


def _check_identity(stored: optuna.Study, identity: Mapping[str, str], place: Location) -> None:
    """Store the identity in a new study, or check it against that of an old one."""
    if _NAME not in stored.user_attrs:
        stored.set_user_attr(_NAME, {"format": FORMAT, **identity})
    held, fix = stored.user_attrs[_NAME], "name a new file with --study"
    if held["format"] > FORMAT:
        raise BadInput("a later release made this study", place, f"upgrade transform-dsl, or {fix}")
    if differing := [key for key, value in identity.items() if not _is_same(key, held[key], value)]:
        raise BadInput(
            f"this study was made with another {' and '.join(differing)}, so its times do not apply", place, fix
        )


def _is_same(key: str, stored: str, given: str) -> bool:
    """Recipes and payloads are compared after parsing, since a later release may print them differently."""
    if stored != given and key == "recipe":
        return parse_recipe(stored) == parse_recipe(given)
    if stored != given and key == "payload":
        return is_same_ir(parse_module(stored), parse_module(given))
    return stored == given
