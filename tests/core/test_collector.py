import gc
import weakref

from transform_dsl.collector import rare_collections


class Node:
    pass


def test_the_garbage_of_large_jobs_does_not_pile_up():
    thresholds, survivors = gc.get_threshold(), []
    for _ in range(30):
        with rare_collections():
            cycle = Node()
            cycle.parts = [[cycle] for _ in range(100_000)]
        survivors.append(weakref.ref(cycle))
    assert survivors[0]() is None
    assert gc.get_threshold() == thresholds
