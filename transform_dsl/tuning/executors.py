"""Where jobs run. An executor's thread, here or in a Dask worker, hands each to a worker process that it can lose."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import NamedTuple

from transform_dsl.errors import BadInput, missing_extra
from transform_dsl.tuning.cores import physical_cores
from transform_dsl.tuning.jobs import Answer, Job

_CONNECT_SECONDS = 15


class Workers:
    """Worker processes, kept between jobs because starting one costs more than a trial."""

    def __init__(self) -> None:
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self._started: list[subprocess.Popen[bytes]] = []
        self._is_closed = False

    def run(self, job: Job) -> Answer:
        try:
            process = self._idle.get_nowait()
        except Empty:
            process = self._start()
        assert process.stdin and process.stdout
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            answer: Answer = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            status = _reap(process)
            if status == -signal.SIGALRM:
                return Answer("timed out", f"took over {job.time_limit:g} s")
            return Answer("crashed", (signal.strsignal(-status) or "") if status < 0 else f"exit status {status}")
        self._idle.put(process)
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        # -P and PYTHONPATH: it imports what this process does, and nothing from the working directory.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        command = [sys.executable, "-P", "-m", "transform_dsl.tuning.worker"]
        pipe = subprocess.PIPE
        # In a session of its own, Ctrl-C does not look like a crash of the candidate.
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment, start_new_session=True
        )
        self._started.append(process)
        if self._is_closed:
            process.kill()
        return process

    def close(self) -> None:
        self._is_closed = True
        for process in self._started:
            process.kill()
        while not self._idle.empty():
            _reap(self._idle.get())


def _reap(process: subprocess.Popen[bytes]) -> int:
    with suppress(OSError), process:  # closes the pipes, and waits
        pass
    return process.wait()


_DASK_WORKERS = Workers()


def _run_on_dask(job: Job) -> Answer:
    return _DASK_WORKERS.run(job)


class Pool(NamedTuple):
    submit: Callable[[Job], Future[Answer]]
    slots: int  # how many jobs can run at once


@contextmanager
def open_pool(scheduler: str | None, workers: int | None, threads: int) -> Iterator[Pool]:
    if scheduler is not None:
        with _dask_pool(scheduler, workers) as pool:
            yield pool
        return
    slots, processes = workers or max(1, len(physical_cores()) // threads), Workers()
    with ThreadPoolExecutor(slots) as executor:
        try:
            yield Pool(lambda job: executor.submit(processes.run, job), slots)
        finally:
            processes.close()


@contextmanager
def _dask_pool(address: str, workers: int | None) -> Iterator[Pool]:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise missing_extra("cluster", "--scheduler") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        fix = "give the address that 'dask scheduler' prints, such as tcp://HOST:8786"
        raise BadInput(f"cannot reach a Dask scheduler at {address}: {error}", fix=fix) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise BadInput(f"the cluster at {address} has no workers", fix="start some with 'dask worker'") from None
        executor: Executor = client.get_executor(pure=False)
        yield Pool(lambda job: executor.submit(_run_on_dask, job), workers or sum(client.nthreads().values()))
