"""The cache of compiled kernels. It needs no PyTorch."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import transform_dsl as td
from transform_dsl.pytorch.cache import KernelCache, key_of

ADD = """func.func @f(%x: tensor<2xi32>) -> tensor<2xi32> {
  %w = arith.constant dense<[10, 20]> : tensor<2xi32>
  %r = arith.addi %x, %w : tensor<2xi32>
  return %r : tensor<2xi32>
}"""
KEY = key_of("add")


@pytest.fixture(scope="module")
def kernel():
    return td.compile(td.parse_module(ADD))


def test_a_damaged_file_is_a_miss_and_is_replaced(kernel, tmp_path):
    cache, path = KernelCache(tmp_path), tmp_path / f"{KEY}.kernel"
    assert cache.load(KEY) is None
    cache.save(KEY, kernel, {"note": 1})
    whole = path.read_bytes()
    for place in (0, 30, len(whole) // 2, len(whole) - 1):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            assert cache.load(KEY) is None
    cache.save(KEY, kernel, {"note": 1})
    loaded, notes = cache.load(KEY)
    assert (loaded([1, 2]).tolist(), notes) == ([11, 22], {"note": 1})
    path.rename(tmp_path / f"{key_of('other')}.kernel")
    assert cache.load(key_of("other")) is None


def test_the_least_recently_used_go_first_and_other_files_stay(kernel, tmp_path):
    keys = [key_of(number) for number in range(4)]
    (tmp_path / "mine.kernel").write_bytes(bytes(1 << 20))
    for age, key in enumerate(keys[:3]):
        KernelCache(tmp_path).save(key, kernel, None)
        os.utime(path := tmp_path / f"{key}.kernel", (age, age))
    cache = KernelCache(tmp_path, limit=path.stat().st_size * 5 // 2)
    assert cache.load(keys[0])
    cache.save(keys[3], kernel, None)
    assert {path.stem for path in tmp_path.iterdir()} == {keys[0], keys[3], "mine"}
    KernelCache(tmp_path, limit=10).save(KEY, kernel, None)
    assert os.listdir(tmp_path) == ["mine.kernel"]


def test_a_killed_writer_leaves_nothing_to_load(kernel, tmp_path):
    program = """import os, pathlib, sys, transform_dsl as td
from transform_dsl.pytorch.cache import KernelCache
kernel = td.compile(td.parse_module(sys.argv[1]))
os.replace = lambda *_: os.kill(os.getpid(), 9)
KernelCache(pathlib.Path(sys.argv[2])).save(sys.argv[3], kernel, None)"""
    assert subprocess.run([sys.executable, "-c", program, ADD, tmp_path, KEY]).returncode == -signal.SIGKILL
    (part,), cache = tmp_path.iterdir(), KernelCache(tmp_path)
    assert cache.load(KEY) is None
    os.utime(part, (0, 0))
    cache.save(KEY, kernel, None)
    assert os.listdir(tmp_path) == [f"{KEY}.kernel"]


def test_writers_and_readers_at_once(kernel, tmp_path):
    def use(_):
        (cache := KernelCache(tmp_path / "new")).save(KEY, kernel, None)
        return cache.load(KEY)[0]([1, 2]).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(20))) == [[11, 22]] * 20


def test_a_folder_that_cannot_be_made_acts_as_empty(kernel, tmp_path):
    (tmp_path / "file").touch()
    (cache := KernelCache(tmp_path / "file" / "cache")).save(KEY, kernel, None)
    assert cache.load(KEY) is None
