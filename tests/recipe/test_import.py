"""A script that we accept does what MLIR does with it."""

import pytest
from support import HAS_MLIR, needs_mlir
from support.mlir_cases import by_mlir, outline, with_script

import transform_dsl as td

MM, G, FN = "%mm = linalg.matmul;", "%g = linalg.generic;", "%fn = func.func;"
ALL = "%all = LinalgOp;"
FOR = '!transform.op<"scf.for">'
TILE_FOUND = "%t = tile %found [4]"
FAIL = 'match.operation_name %mm ["linalg.abs"];'
CHILDREN = FN + "%v = structured.vectorize_children_and_apply_patterns %fn"
SIBLINGS = "%x = linalg.abs; %y = linalg.ceil; %s = tile %x [4]; %t = tile %y [4];"
ONE_TRIP = FN + MM + "%t = tile %mm [8]; apply_patterns to %fn {{ transform.apply_patterns.{} }} : !h"


def peeled(size, attrs=""):
    return f"{MM} %t = tile %mm [{size}]; %l = cast %t#1 : !h to {FOR}; %main, %rest = loop.peel %l {attrs} : ({FOR}) -> (!h, !h);"


def matched(conditions):
    return f"%found = structured.match {conditions} in %root; {TILE_FOUND}"


def padded(attrs):
    return MM + f"%p:3 = structured.pad %mm pad_to_multiple_of [3] {{padding_dimensions = [0], {attrs}}};"


APPLIED = {
    **{f"attribute {mark}": ("marks", matched(f"attributes {mark}")) for mark in ["{s = 1}", "{s = 1 : i32}", '{s = "1"}', "{s = true}", "{s}", "{s = 1.0}", "{s = [1]}"]},
    "inherent attribute": ("softmax", matched("attributes {dimension = 1}")),
    "iterator types": ("dense", matched("attributes {iterator_types = [#linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>]}")),
    "function by name": ("two functions", '%f = structured.match attributes {sym_name = "g"} in %root; %found = structured.match interface{LinalgOp} in %f;' + TILE_FOUND),
    "operand types": ("dense", matched("interface{TilingInterface} filter_operand_types = [tensor<8x8xf32>]")),
    "match includes its root": ("dense", MM + "%found = structured.match interface{LinalgOp} in %mm;" + TILE_FOUND),
    "generalize drops attributes": ("dense", MM + "%x = structured.generalize %mm;" + matched("attributes {hot}")),
    "tile keeps attributes": ("dense", MM + "%x = tile %mm [0, 4];" + matched("attributes {hot}")),
    "annotate": ("dense", G + 'annotate %g "mark";' + matched("attributes {mark}")),
    "suppress goes on": ("dense", MM + f"suppress %root as %r; {FAIL} %t = tile %mm [4]; }}"),
    "propagate stops": ("dense", MM + G + f"suppress %root as %r; propagate %r as %s; %u = tile %g [2]; {FAIL} %t = tile %mm [4]; }}; }}"),
    "a failed sequence yields nothing": ("dense", MM + f"suppress %root as %r; %found = propagate %r as %s; {FAIL} yield %mm; }}; {TILE_FOUND}; }}"),
    "include suppresses": ("dense", MM + 'include @helper failures(suppress) (%mm) | match.operation_name %op ["linalg.abs"]; %t = tile %op [4]'),
    "include propagates": ("dense", MM + 'suppress %root as %r; include @helper failures(propagate) (%mm); } | match.operation_name %op ["linalg.abs"]; %t = tile %op [4]'),
    "foreach stops and keeps its edits": ("chain", ALL + 'suppress %root as %r; foreach %all as %op; match.operation_name %op ["linalg.matmul"]; %t = tile %op [4]; }; }'),
    "too many sizes are silenceable": ("dense", G + MM + "suppress %root as %r; %t = tile %g [2, 2, 2]; %u = tile %mm [4]; }"),
    "alternatives roll back": ("dense", FN + "alternatives %fn : !h {; ^bb0(%root2: !h):; %m = structured.match interface{LinalgOp} in %root2; %t = tile %m [2]; %x = split_handle %t#0; }, {; ^bb0(%root2: !h):; %m = structured.match attributes {hot} in %root2; %t = tile %m [4]; }"),
    "consumers": ("fork", "%n = linalg.negf; %u = get_consumers_of_result %n[0]; %found, %x, %y, %z = split_handle %u;" + TILE_FOUND),
    "first parts come first": ("chain", MM + "%s = structured.split %mm after 2 {dimension = 0}; %w, %found, %y, %z = split_handle %s; %t = tile %found [0, 4]"),
    "merge keeps its order": ("dense", MM + G + "%m = merge_handles deduplicate %g, %mm, %g; %found, %x = split_handle %m;" + TILE_FOUND),
    "inner loops come first": ("dense", G + "%t = tile %g [2, 4]; %l = scf.for; %x, %y = split_handle %l; loop.unroll %x {factor = 2}"),
    "pads in operand order": ("dense", padded('copy_back_op = "none"') + "%found, %x = split_handle %p#1; %t = tile %found [0, 4]"),
    "overflow": ("fork", ALL + "%found, %x = split_handle %all {overflow_result = 0};" + TILE_FOUND),
    "fewer ops than results": ("dense", MM + "%found, %x = split_handle %mm {fail_on_payload_too_small = false};" + TILE_FOUND),
    "an empty handle passes through": ("dense", "%none = linalg.abs; %found, %x = split_handle %none;" + TILE_FOUND),
    "peel": ("dense", peeled(3) + "loop.unroll %main {factor = 2}"),
    "peel front": ("dense", peeled(2, "{peel_front = true}") + "%found = structured.match interface{LinalgOp} in %rest; %u = tile %found [0, 4]"),
    "nothing to peel is silenceable": ("dense", f"suppress %root as %r; {peeled(4)} loop.unroll %main {{factor = 2}}; }}"),
    "second parent": ("dense", G + '%t = tile %g [2, 2]; %l = get_parent_op %t#0 {op_name = "scf.for", nth_parent = 2}; loop.unroll %l {factor = 2}'),
    "parents up to the first missing one": ("dense", G + MM + '%t = tile %g [2]; %m = merge_handles %t#0, %mm; %l = get_parent_op %m {op_name = "scf.for", allow_empty_results}; loop.unroll %l {factor = 2}'),
    "outer handle outlives inner": ("dense", G + "%t = tile %g [2, 2]; loop.unroll %t#2 {factor = 2}; loop.unroll %t#1 {factor = 2}"),
    "children skip a 2-D extract": ("gather", CHILDREN),
    "children with nd_extract": ("gather", CHILDREN + " {vectorize_nd_extract}"),
    "children skip a pad": ("pad", CHILDREN),
    "children with padding": ("pad", CHILDREN + " {vectorize_padding}"),
    "children skip a ragged tile": ("dense", MM + "%t = tile %mm [3];" + CHILDREN),
    "typed handle": ("dense", '%found = structured.match attributes {hot} in %root : (!h) -> !transform.op<"linalg.matmul">; %t:2 = structured.tile_using_for %found tile_sizes [4] : (!transform.op<"linalg.matmul">) -> (!h, !h)'),
    "a softmax is not fused": ("softmax", "%x = linalg.abs; %t:2 = structured.fuse %x tile_sizes [4] {apply_cleanup}"),
    "a loop of one trip goes": ("dense", ONE_TRIP.format("canonicalization")),
    **{f"sibling {pair}": ("fork", f"{FN} {SIBLINGS} apply_cse to %fn; %l = loop.fuse_sibling {pair}; %both = structured.match interface{{LinalgOp}} in %l; %found, %z = split_handle %both; %u = tile %found [0, 4]") for pair in ["%s#1 into %t#1", "%t#1 into %s#1"]},
    "licm of one loop": ("dense", G + "%t:3 = structured.fuse %g tile_sizes [4, 4]; apply_licm to %t#1"),
    "pass": ("two functions", FN + '%f = apply_registered_pass "linalg-generalize-named-ops" to %fn; apply_cse to %f'),
}  # fmt: skip

# MLIR fails on these too.
REJECTED = {
    "match in two functions": ("two functions", FN + "%m = structured.match interface{LinalgOp} in %fn", "needs one op"),
    "operand types of another count": ("dense", matched("interface{LinalgOp} filter_operand_types = [f32, tensor<8x8xf32>]"), "another count"),
    "a definite failure is not suppressed": ("chain", MM + "suppress %root as %r; " + FAIL + "}", "needs one op"),
    "a wrong type is not suppressed": ("dense", MM + f"suppress %root as %r; %l = cast %mm : !h to {FOR}; }}", "scf.for"),
    "typed loop": ("dense", MM + '%t:2 = structured.tile_using_for %mm tile_sizes [4] : (!h) -> (!h, !transform.op<"scf.forall">)', "scf.forall"),
    "types disagree": ("dense", MM + f"loop.unroll %mm {{factor = 2}} : {FOR}", "have the types"),
    "peel needs a typed handle": ("dense", MM + "%t = tile %mm [3]; %x, %y = loop.peel %t#1", "have the types"),
    "peel of one trip": ("dense", peeled(8, "{peel_front = true}"), "no second iteration"),
    "peel of unit steps": ("dense", peeled(1), "divides its range"),
    "a flag for a boolean": ("dense", peeled(3, "{peel_front}"), "true or false"),
    "too few loop handles": ("dense", MM + "%t:2 = structured.tile_using_for %mm tile_sizes [4, 4]", "has 3 results"),
    "loop handles of fuse": ("dense", G + "%t:3 = structured.fuse %g tile_sizes [4, 0]", "has 2 results"),
    "one forall": ("dense", G + "%t:3 = structured.tile_using_forall %g tile_sizes [4, 4]", "has 2 results"),
    "partial interchange": ("dense", G + "%t = structured.interchange %g iterator_interchange = [0]", "each of the 2 loops"),
    "partial loop order": ("dense", MM + "%t:3 = structured.tile_using_for %mm tile_sizes [2, 2] interchange = [1]", "not a permutation"),
    "interchange of a named op": ("dense", MM + "%t = structured.interchange %mm iterator_interchange = [1, 0, 2]", "needs a linalg.generic"),
    "one parameter for two ops": ("chain", MM + "%n = param.constant 2 : i64 -> !p; %t:2 = structured.tile_using_for %mm tile_sizes [%n] : (!h, !p) -> (!h, !h)", "2 targets"),
    "used after consumed": ("dense", MM + "%t = tile %mm [4]; %u = tile %mm [2]", "has consumed it"),
    "an empty handle is consumed too": ("dense", "%x = linalg.abs; %t = tile %x [4]; %u = tile %x [2]", "has consumed it"),
    "alias": ("dense", MM + ALL + "%t = tile %mm [4]; %u = tile %all [2]", "invalid in MLIR"),
    "op in a peeled loop": ("dense", peeled(3) + "%u = tile %t#0 [0, 4]", "invalid in MLIR"),
    "op in a pass": ("dense", MM + FN + '%f = apply_registered_pass "cse" to %fn; %t = tile %mm [4]', "invalid in MLIR"),
    "consumed by include": ("dense", MM + "include @helper failures(propagate) (%mm); %t = tile %mm [4]", "has consumed it"),
    "read-only root": ("dense", "%v = structured.vectorize_children_and_apply_patterns %root", "readonly"),
    "the script's own module": ("dense", "apply_cse to %root", "holds the script"),
    "empty handle may not pass": ("dense", "%x = linalg.abs; %y, %z = split_handle %x {pass_through_empty_handle = false}", "2 results for 0 ops"),
    "overflow of an empty handle": ("dense", "%x = linalg.abs; %y, %z = split_handle %x {overflow_result = 1}", "crashes"),
    "overflow needs enough ops": ("dense", MM + "%x, %y = split_handle %mm {overflow_result = 1}", "2 results for 1 op"),
    "consumers of two ops": ("chain", MM + "%u = get_consumers_of_result %mm[0]", "needs one op"),
    "pack of two ops": ("chain", MM + "%p = structured.pack %mm packed_sizes = [4, 4, 4]", "takes one op"),
    "vectorize a ragged tile": ("dense", MM + "%t = tile %mm [3]; structured.vectorize %t#0", "needs vector_sizes"),
    "vectorize a function": ("dense", FN + "structured.vectorize %fn", "cannot be applied to func.func"),
    "children of an op": ("dense", MM + "%v = structured.vectorize_children_and_apply_patterns %mm", "needs a function"),
    "padding of another type": ("dense", padded("padding_values = [0.0 : f16, 0.0 : f32, 0.0 : f32]"), "of type f32"),
    "too few padding values": ("dense", padded("padding_values = [0.0 : f32]"), "operand 2"),
    "split_reduction of a ragged tile": ("dense", MM + "%t = tile %mm [3]; %s:4 = structured.split_reduction %t#0 {split_factor = 2}", "static shapes"),
    "uneven split_reduction": ("dense", MM + "%s:4 = structured.split_reduction %mm {split_factor = 3}", "divides"),
    "parallel dim in a partial reduction": ("dense", MM + "%s:4 = structured.tile_reduction_using_for %mm by tile_sizes = [2, 0, 2]", "parallel dim 0"),
    "jam on tensors": ("dense", G + "%t = tile %g [2, 2]; loop.unroll_and_jam %t#1 {factor = 2}", "without results"),
    "forall_to_for on tensors": ("dense", G + "%t:2 = structured.tile_using_forall %g tile_sizes [4]; %l = loop.forall_to_for %t#1", "no counterpart"),
    "init of an scf.for": ("dense", MM + "%t = tile %mm [4]; %z = linalg.fill; %x, %y = structured.fuse_into_containing_op %z into %t#1", "inside the loop"),
    "sibling past an operand": ("twins", "%x = linalg.abs; %p, %q = split_handle %x; %s = tile %p [4]; %t = tile %q [2]; %u = loop.fuse_sibling %t#1 into %s#1", "fuse_sibling|bounds"),
    "siblings with bounds of their own": ("fork", SIBLINGS + "%u = loop.fuse_sibling %s#1 into %t#1", "same SSA values"),
    "padding of a window": ("conv", "%x = linalg.conv_2d; %p:3 = structured.pad %x pad_to_multiple_of [4] {padding_dimensions = [0]}", "sliding window"),
    "decompose a generic": ("conv", "%x = linalg.conv_2d; %t = tile %x [1, 0, 1]; %y = structured.generalize %t#0; %z = structured.decompose %y", "cannot lower linalg.generic"),
    "licm of a function": ("dense", FN + "apply_licm to %fn", "cannot be applied"),
    "a missing equals sign": ("dense", MM + "%p = structured.pack %mm packed_sizes [4, 4, 4]", "packed_sizes"),
    "dead producer counts": ("dense", G + "%t:2 = structured.fuse %g tile_sizes [4];" + MM + "%x = split_handle %mm", "leaves behind"),
}  # fmt: skip

# MLIR applies these, in a way that recipes do not follow.
DECLINED = {
    "an illegal step is not suppressed": ("softmax", "%s = linalg.softmax; suppress %root as %r; %t = tile %s [0, 4]; }", "normalises"),
    "a failure after edits": ("chain", ALL + "suppress %root as %r; %t = tile %all [2, 2, 2]; }", "has 3 sizes"),
    "handle to a fused producer": ("dense", G + MM + "%t:2 = structured.fuse %g tile_sizes [4]; %u = tile %mm [2]", "invalid in MLIR"),
    "factor above the trip count": ("dense", G + "%t = tile %g [4]; loop.unroll %t#1 {factor = 3}", "rolled"),
    "another start for a split": ("dense", MM + "%s:4 = structured.split_reduction %mm {split_factor = 2, use_alloc}", "use_alloc"),
    "a loop of one trip stays": ("dense", ONE_TRIP.format("scf.for_loop_canonicalization"), "may keep"),
    "a softmax is copied": ("softmax", "%s = linalg.softmax; %x = linalg.abs; %t = tile %x [4]; %y, %z = structured.fuse_into_containing_op %s into %t#1", "whole"),
    "a vectorize flag": ("dense", CHILDREN + " {disable_multi_reduction_to_contract_patterns}", "disable_multi"),
}  # fmt: skip


def applied(text):
    """By way of YAML, as `import` and then `apply` do."""
    recipe = td.parse_recipe(td.parse_recipe(text, "s.mlir").to_yaml())
    return td.apply(recipe, td.parse_module(text), verify="none").module


@needs_mlir
@pytest.mark.parametrize("name", APPLIED)
def test_a_script_gives_mlirs_result(name):
    text = with_script(*APPLIED[name])
    theirs = by_mlir(text)
    assert not isinstance(theirs, str), theirs
    assert outline(applied(text)) == outline(theirs)


@pytest.mark.parametrize("name", [*REJECTED, *DECLINED])
def test_a_script_is_refused(name):
    *case, cause = (REJECTED | DECLINED)[name]
    with pytest.raises((td.BadInput, td.Refused), match=cause):
        applied(text := with_script(*case))
    if HAS_MLIR:
        error = by_mlir(text)
        assert isinstance(error, str) == (name in REJECTED), error
        assert name == "a missing equals sign" or not str(error).partition("error: ")[2].startswith("expected '")
