import os

import pytest

from transform_dsl import resources

GIB = 2**30
V2 = "30 20 0:26 {root} {top}/unified rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 20 0:27 {root} {top}/memory rw - cgroup cgroup rw,memory
32 20 0:28 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct"""
IN_V2, IN_V1 = "0::/pod/job", "4:memory:/pod/job\n2:cpu,cpuacct:/pod/job"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lays out /proc and /sys for a machine of 64 GiB and 8 CPUs."""
    monkeypatch.setattr(resources, "_PROC", tmp_path)
    monkeypatch.setattr(resources, "_CPUS", tmp_path)
    monkeypatch.setattr(resources, "_machine_memory", lambda: 64 * GIB)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("mounts", "root", "groups", "files", "gibibytes", "cores"),
    [
        ("", "/", "", {}, 64, 8),
        (V2, "/", IN_V2, {"unified/pod/job/memory.max": "max", "unified/pod/job/cpu.max": "max 100000"}, 64, 8),
        (V2, "/", IN_V2, {"unified/pod/job/memory.max": 2 * GIB, "unified/pod/job/cpu.max": "250000 100000"}, 2, 2),
        (V2, "/", IN_V2, {"unified/pod/job/memory.max": 4 * GIB, "unified/pod/memory.max": GIB, "unified/pod/cpu.max": "50000 100000"}, 1, 1),
        (V2, "/", "0::/", {"unified/memory.high": 3 * GIB, "unified/other/memory.max": GIB}, 3, 8),
        (V1, "/", IN_V1, {"memory/pod/job/memory.limit_in_bytes": 2**63 - 4096, "cpu/pod/cpu.cfs_quota_us": -1, "cpu/pod/cpu.cfs_period_us": 100000}, 64, 8),
        (V1, "/", IN_V1, {"memory/pod/memory.limit_in_bytes": 2 * GIB, "cpu/pod/cpu.cfs_quota_us": 300000, "cpu/pod/cpu.cfs_period_us": 100000}, 2, 3),
        (V1, "/pod/job", IN_V1, {"memory/memory.stat": f"rss 1\nhierarchical_memory_limit {5 * GIB}"}, 5, 8),
    ],
)  # fmt: skip
def test_cgroup_limits(machine, tmp_path, mounts, root, groups, files, gibibytes, cores):
    machine(files | {"mountinfo": mounts.format(root=root, top=tmp_path), "cgroup": groups})
    assert (resources.usable_memory(), resources.usable_cores()) == (gibibytes * GIB, cores)


def test_a_core_counts_once_and_only_inside_the_affinity_mask(machine, monkeypatch):
    machine({f"cpu{cpu}/topology/thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 5, 6})
    assert resources.physical_cores() == [1, 6]


def test_a_system_with_no_affinity(machine, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    assert resources.usable_cores() == 3
