"""Running work that may crash or never end."""

import faulthandler
import multiprocessing
import os
import signal

CPU_SECONDS = 10  # for one item


class Died:
    def __init__(self, status):
        self.signal = signal.Signals(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else None

    def __str__(self):
        return "ran too long" if self.signal == signal.SIGPROF else f"died of {self.signal and self.signal.name}"


def isolated_map(work, items):
    """`work` of each item, in a child process. An item that kills the child gets a `Died`, and a new child goes on."""
    results = []
    while len(results) < len(items):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        if (child := os.fork()) == 0:
            _serve(work, items[len(results) :], sender)
        sender.close()
        with receiver:
            try:
                while len(results) < len(items):
                    results.append(receiver.recv())
            except EOFError:
                pass
        _, status = os.waitpid(child, 0)
        results += [Died(status)] * (len(results) < len(items))
    return results


def _serve(work, items, sender):
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # LLVM and libc are wordy when they abort
        faulthandler.disable()
        for item in items:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            sender.send(work(item))
    finally:
        os._exit(0)
