import gc

from support import PAYLOADS

import transform_dsl as td


def test_the_library_leaves_the_collector_of_its_host_alone(monkeypatch):
    changes = []
    for setter in ("set_threshold", "freeze", "disable"):
        monkeypatch.setattr(gc, setter, lambda *_, setter=setter: changes.append(setter))
    result = td.apply(td.load_recipe("softmax"), td.load_module(PAYLOADS / "softmax.mlir"))
    td.compile(result.module)
    assert result.verdict.status == "equal"
    assert changes == []
