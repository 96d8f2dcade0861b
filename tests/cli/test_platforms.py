"""The command where Python has only what it has on Windows, and PyYAML has no libyaml."""

import os
import subprocess
import sys
from pathlib import Path

HIDE_POSIX = """
import os, signal, sys
for name in "fcntl resource pwd grp termios yaml._yaml".split():
    sys.modules[name] = None
for name in "SIGPIPE SIGALRM SIGKILL SIGHUP setitimer alarm".split():
    delattr(signal, name)
for name in "fork register_at_fork getuid geteuid getgid chown fchown sysconf sched_getaffinity sched_setaffinity".split():
    vars(os).pop(name, None)
"""


def test_apply_and_tune_need_no_posix(small_job):
    Path("sitecustomize.py").write_text(HIDE_POSIX)  # the trials' processes read it too
    Path("out.mlir").write_text("old")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([os.getcwd(), *sys.path])}

    def run(line, **options):
        return subprocess.run([sys.executable, "-m", "transform_dsl", *line.split()], env=environment, **options)

    assert subprocess.run([sys.executable, "-c", "import fcntl"], env=environment, stderr=subprocess.DEVNULL).returncode
    assert run(f"{small_job} -o out.mlir").returncode == 0
    assert "scf.for" in Path("out.mlir").read_text()
    tuned = run("tune matmul small.mlir --trials 1", capture_output=True, text=True)
    assert "1 trials: 1 ok" in tuned.stderr
    reader, writer = os.pipe()
    os.close(reader)
    assert run("explain small.mlir", stdout=writer).returncode == 141
    os.close(writer)
