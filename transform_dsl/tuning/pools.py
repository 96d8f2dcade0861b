"""Where jobs run: in worker processes on this machine, or on each machine of a Dask cluster.

A job runs in a process of its own even under Dask, so a candidate that crashes never takes a Dask worker with it.
So any other failure is not the candidate's fault, and ends the search with an error.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from importlib import import_module
from io import BufferedReader
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, cast

from transform_dsl.errors import BadInput, missing_extra
from transform_dsl.tuning.jobs import Answer, Job

_PATIENCE_SECONDS = 15  # for a scheduler to answer, and for a cluster to have a worker
_POLL_SECONDS = 1
_RESUME = "the same command resumes the search"

Process = subprocess.Popen[bytes]


class Workers:
    """Worker processes, kept between jobs because starting one costs more than a trial."""

    def __init__(self) -> None:
        self._idle: SimpleQueue[Process] = SimpleQueue()
        self._started: list[Process] = []
        self._is_closed = False

    def run(self, job: Job) -> Answer:
        try:
            answer = self._ask(self._idle.get_nowait(), job)
        except Empty:
            answer = self._ask(self._start(), job)
        # The process may have been killed from outside, so only a crash that repeats is the candidate's.
        return self._ask(self._start(), job) if answer.status == "crashed" else answer

    def _ask(self, process: Process, job: Job) -> Answer:
        assert process.stdin and process.stdout
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            if cast(BufferedReader, process.stdout).peek(1).startswith(b"T"):  # faulthandler's "Timeout"
                _stop(process)
                return Answer("timed out", f"took over {job.time_limit:g} s")
            answer: Answer = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            return Answer("crashed", _stop(process))
        self._idle.put(process)
        return answer

    def _start(self) -> Process:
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
            process.terminate()
        assert process.stdout
        try:
            greeting: Answer = pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError):
            greeting = Answer("crashed")
        if greeting.status != "ok":
            ending, fix = _stop(process), "install the 'tune' extra wherever trials run, and see that 'bench' works"
            raise BadInput(f"a worker process did not start: {greeting.text or ending}", fix=fix)
        return process

    def close(self) -> None:
        self._is_closed = True
        for process in self._started:
            process.terminate()
        while not self._idle.empty():
            _stop(self._idle.get())


def _stop(process: Process) -> str:
    """End the process, and say how it ended."""
    with suppress(OSError), process:  # closes the pipes, which ends it, and waits
        pass
    status = process.wait()
    return (signal.strsignal(-status) or "") if status < 0 else f"exit status {status}"


class Pool(NamedTuple):
    submit: Callable[[Job], Future[Answer]]
    slots: int  # how many jobs can run at once
    wait: Callable[[Collection[Future[Answer]]], Collection[Future[Answer]]]  # gives those that have an answer


@contextmanager
def local_pool(slots: int) -> Iterator[Pool]:
    workers = Workers()
    with ThreadPoolExecutor(slots) as threads:
        try:
            yield Pool(lambda job: threads.submit(workers.run, job), slots, _first_done)
        finally:
            workers.close()


def _first_done(futures: Collection[Future[Answer]], timeout: float | None = None) -> set[Future[Answer]]:
    return wait(futures, timeout, FIRST_COMPLETED).done


@contextmanager
def dask_pool(address: str, slots: int | None, progress: Callable[[str], None]) -> Iterator[Pool]:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise missing_extra("cluster", "--scheduler") from None
    progress(f"connecting to {address}")
    try:
        client = distributed.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        fix = "give the address that 'dask scheduler' prints, such as tcp://HOST:8786"
        raise BadInput(f"cannot reach a Dask scheduler at {address}: {error}", fix=fix) from None
    try:
        cluster = _Cluster(client, address, progress)
        thread_count = cluster.wait_for_workers()
        yield Pool(cluster.submit, slots or thread_count, cluster.wait)
    finally:
        with suppress(OSError):  # a scheduler that is gone cannot be told
            client.close(timeout=2)


_DASK_WORKERS = Workers()


def _run_on_dask(job: Job) -> Answer:
    return _DASK_WORKERS.run(job)


class _Cluster:
    def __init__(self, client: Any, address: str, progress: Callable[[str], None]) -> None:
        self.client, self.address, self.progress = client, address, progress
        self.executor = client.get_executor(pure=False)

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except BadInput:
            raise
        except Exception as error:  # Dask has many errors for a lost scheduler or job, and no base class for them
            cause = f"lost the Dask cluster at {self.address} ({type(error).__name__}: {error})"
            raise BadInput(cause, fix=f"check its scheduler and its workers; {_RESUME}") from None

    def submit(self, job: Job) -> Future[Answer]:
        with self._reporting_loss():
            return cast(Future[Answer], self.executor.submit(_run_on_dask, job))

    def wait(self, futures: Collection[Future[Answer]]) -> set[Future[Answer]]:
        while not (done := _first_done(futures, _POLL_SECONDS)):
            self.wait_for_workers()
        with self._reporting_loss():
            return {future for future in done if future.result()}

    def wait_for_workers(self) -> int:
        """The number of the workers' threads, once there are any."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with self._reporting_loss():
                if self.client.status != "running":
                    raise ConnectionError("the scheduler closed the connection")
                if count := sum(self.client.nthreads(callback_timeout=_PATIENCE_SECONDS).values()):
                    return int(count)
            self.progress("waiting for the cluster to have a worker")
            time.sleep(_POLL_SECONDS)
        fix = f"start some with 'dask worker'; {_RESUME}"
        raise BadInput(f"the Dask cluster at {self.address} has had no workers for {_PATIENCE_SECONDS} s", fix=fix)
