"""The steps that give ops a simpler form, or their operands another layout."""

import pytest
from layout.checks import after, names, packed_shapes
from layout.programs import Program
from support import PAYLOADS, ops_named, recipe, refusal

import transform_dsl as td
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.linalg.named import DEFINITIONS

ADD, PRODUCT = "%r = arith.addf %x, %y : T", "%p = arith.mulf %y, %x : T; %r = arith.addf %p, %acc : T"
MATCH = "match: {op: linalg.generic, as: op}"


def loop_shapes(module):
    return [op.loop_shape for op in module.find(Structured)]


class TestUnitDims:
    @pytest.mark.parametrize("via, moves", [("reshapes", "collapse_shape"), ("slices", "extract_slice")])
    @pytest.mark.parametrize("size", [5, "%n"])
    def test_views_between_two_ops_cancel(self, via, moves, size):
        p = Program()
        x = p.argument(1, size, 1)
        total = p.generic("abc,abc->abc", ADD, x, x, p.empty(1, size, 1))
        result = p.generic("abc->ac", "%r = arith.addf %x, %acc : T", total, p.fill(0, 1, 1))
        module = after(p.text(result), f"fold_unit_dims: {{via: {via}}}")
        assert names(module).split()[:4] == [moves, "generic", "fill", "generic"]
        assert [len(shape) for shape in loop_shapes(module)] == [1, 0, 1]

    def test_handles_and_dim_names_follow_into_the_named_op(self):
        p = Program()
        text = p.text(p.named("batch_matmul", p.argument(1, 4, 3), p.argument(1, 3, 6), p.argument(1, 4, 6)))
        steps = "match: {op: linalg.batch_matmul, dims: [b, i, j, k], as: mm}", "fold_unit_dims: {target: mm}"
        module = after(text, *steps, "tile: {target: mm, sizes: {j: 2}}")
        assert [op.loop_shape for op in ops_named(module, "linalg.matmul")] == [(4, 2, 3)]

    @pytest.mark.parametrize("length", [5, "%n"])
    def test_an_index_that_becomes_a_bare_loop_does_not_lengthen_it(self, length):
        p = Program()
        read = p.generic("[i + j],j->i", PRODUCT, p.argument(length), p.argument(1), p.argument(3))
        assert loop_shapes(after(p.text(read), "fold_unit_dims: {}")) == [(3,)]

    def test_a_transpose_of_one_element_becomes_a_copy(self):
        p = Program()
        assert "copy" in names(after(p.text(p.transpose(p.argument(1, 1), [1, 0])), "fold_unit_dims: {}"))

    def test_pads_and_slices_let_the_reshapes_cancel(self):
        p = Program()
        padded = p.pad(p.slice(p.named("abs", p.argument(1, 6), p.empty(1, 6)), [0, 1], [1, 4]), [0, 1], [0, 2])
        assert names(after(p.text(padded), "fold_unit_dims: {}")) == "collapse_shape abs extract_slice pad expand_shape"

    def test_a_model_keeps_only_the_reshapes_at_its_ends(self):
        module = after((PAYLOADS / "torch" / "attention.mlir").read_text(), "fold_unit_dims: {}")
        assert not any(1 in shape for shape in loop_shapes(module))
        assert sum(1 in op.result.type.shape + op.source.type.shape for op in module.walk() if "_shape" in op.name) <= 5


class TestSpecialize:
    @pytest.mark.parametrize("name", [name for name, row in DEFINITIONS.items() if row.einsum and row.input_count == 2])
    def test_every_product_and_pooling_is_found_with_its_loops_reversed(self, name):
        row, p = DEFINITIONS[name], Program("i32")
        first, second, last = row.einsum.replace("->", ",").split(",")
        sliding = [loop for loop in first if loop.upper() in row.loops]
        strides = f"{{strides = dense<3> : tensor<{len(sliding)}xi64>}}" * ("strides" in row.options)
        image = p.argument(*(2 if loop not in sliding else 5 if strides else 3 for loop in first))
        op = p.named(f"{name[7:]} {strides}", image, p.argument(*[2] * len(second)), p.argument(*[2] * len(last)))
        order = list(range(len(row.loops)))[::-1]
        steps = f"match: {{op: {name}, as: op}}", "generalize: {target: op}"
        steps += (f"interchange: {{target: op, order: {order}}}",) * (len(order) > 1)
        before = td.parse_module(p.text(op))
        module = td.apply(td.parse_recipe(recipe(*steps, "specialize: {target: op}")), before, verify="none").module
        assert [(op.name, op.maps) for op in module.find(Structured)] == [(name, before.find(Structured)[0].maps)]

    @pytest.mark.parametrize(
        "spec, body, shapes, name",
        [
            ("ij,ij->ij", "%r = arith.subf %y, %x : T", [(2, 3)] * 3, "sub"),
            ("ij,j->ij", ADD, [(2, 3), (3,), (2, 3)], "elementwise"),
            ("kn,mk->mn", PRODUCT, [(3, 4), (2, 3), (2, 4)], "matmul"),
            ("km,kn->mn", PRODUCT, [(3, 3)] * 3, "matmul"),
            ("mbk,bkn->bmn", PRODUCT, [(2, 2, 2)] * 3, "contract"),
            ("ij->i", "%r = arith.maximumf %x, %acc : T", [(2, 3), (2,)], "reduce"),
            ("ij", "%r = arith.constant 2.0 : T", [(2, 3)], "fill"),
        ],
    )
    def test_bodies_and_maps(self, spec, body, shapes, name):
        p = Program()
        text = p.text(p.generic(spec, body, *(p.argument(*shape) for shape in shapes)))
        assert names(after(text, MATCH, "specialize: {target: op}")) == name

    def test_loops_are_reordered_only_if_the_updates_may_come_in_any_order(self):
        def turned(update):
            p = Program()
            text = p.text(p.generic("ijk->k", f"%r = {update} %x, %acc : T", p.argument(2, 3, 2), p.argument(2)))
            return text.replace("affine_map<(i, j, k)", "affine_map<(j, i, k)")

        assert names(after(turned("arith.addf"), MATCH, "specialize: {target: op}")) == "reduce"
        assert "no named linalg op" in refusal(recipe(MATCH, "specialize: {target: op}"), turned("arith.subf"))

    def test_a_body_that_no_named_op_has_is_refused(self):
        p = Program()
        text = p.text(p.generic("i->i", "%r = math.sin %x : T", p.argument(3), p.empty(3)))
        assert "no named linalg op" in refusal(recipe(MATCH, "specialize: {target: op}"), text)


class TestSimplify:
    def test_inputs_that_are_ignored_or_repeated_go(self):
        p = Program()
        x = p.argument(4)
        module = after(p.text(p.generic("i,i,i->i", ADD, x, x, p.argument(4), p.empty(4))), "simplify: {rules: inputs}")
        assert module.find(Structured)[0].input_count == 1

    def test_an_input_is_not_read_from_an_init_that_is_being_updated(self):
        p = Program()
        x, body = p.argument(4), "%p = arith.mulf %x, %y : T; %r = arith.addf %p, %acc : T"
        module = after(p.text(p.generic("i,ij->i", body, x, p.argument(4, 3), x)), "simplify: {rules: inputs}")
        assert module.find(Structured)[0].input_count == 2

    @pytest.mark.parametrize("start, expected", [(0, "matmul"), (1, "fill matmul add")])
    def test_a_sum_starts_from_what_is_added_to_it(self, start, expected):
        p = Program()
        product = p.named("matmul", p.argument(2, 3), p.argument(3, 4), p.fill(start, 2, 4))
        text = p.text(p.named("add", p.argument(2, 4), product, p.empty(2, 4)))
        assert names(after(text, "simplify: {rules: adds}")) == expected

    def test_reshapes_of_unit_dims_merge_into_slices(self):
        p = Program()
        row = p.collapse(p.slice(p.argument(4, 6), [1, 2], [1, 3]), 0)
        wide, dest = p.expand(row, 0, (1, 1, 3)), p.argument(2, 2, 5)
        window = f"into {dest.name}[1, 0, 1] [1, 1, 3] [1, 1, 1] : {wide.type} into TYPE"
        text = p.text(p.emit(f"tensor.insert_slice {wide.name} {window}", dest.sizes))
        assert names(after(text, "simplify: {rules: slices}")) == "extract_slice insert_slice"

    @pytest.mark.parametrize("rows, expected", [(1, "extract_slice expand_shape"), (2, "expand_shape extract_slice")])
    def test_a_slice_moves_above_a_reshape_if_it_is_one_run(self, rows, expected):
        p = Program()
        text = p.text(p.slice(p.expand(p.argument(12), 0, (3, 4)), [1, 1], [rows, 2]))
        assert names(after(text, "simplify: {rules: reshapes}")) == expected

    @pytest.mark.parametrize("low, pads", [(0, 0), (1, 1)])
    def test_transfers_take_over_a_pad_at_the_end(self, low, pads):
        p = Program()
        padded, dest = p.pad(p.argument(2, 3), [0, low], [1, 1 - low], 7), p.argument(5, 5)
        at, flags = "[%i, %i]", "{in_bounds = [true, true]}"
        p.lines.append("%i = arith.constant 0 : index")
        read = p.emit(f"vector.transfer_read {padded.name}{at}, {p.scalar(1)} {flags} : {padded.type}, vector<3x4xf32>")
        twice = p.emit(f"arith.addf {read.name}, {read.name} : vector<3x4xf32>")
        write = p.emit(f"vector.transfer_write {twice.name}, {padded.name}{at} {flags} : vector<3x4xf32>, TYPE", (3, 4))
        window = f"into {dest.name}[1, 1] [3, 4] [1, 1] : {padded.type} into TYPE"
        inserted = p.emit(f"tensor.insert_slice {padded.name} {window}", dest.sizes)
        module = after(p.text(p.slice(write, [0, 0], [2, 3]), inserted), "simplify: {rules: pads}")
        assert len(ops_named(module, "tensor.pad")) == pads


class TestLayouts:
    MATMUL = "match: {op: linalg.matmul, as: mm}"

    @staticmethod
    def matmul(rows=7):
        p = Program()
        return p.text(p.named("matmul", p.argument(rows, 5), p.argument(5, 9), p.argument(rows, 9)))

    @pytest.mark.parametrize("operand, expected", [(1, "transpose matmul"), (-1, "transpose matmul transpose")])
    def test_a_matmul_stays_named_on_a_transposed_operand(self, operand, expected):
        step = f"transpose_operand: {{target: mm, operand: {operand}}}"
        assert names(after(self.matmul("%n"), self.MATMUL, step)) == expected

    def test_a_convolution_takes_the_name_of_its_new_layout(self):
        p = Program()
        conv = p.named("conv_2d_nhwc_fhwc", p.argument(1, 4, 4, 2), p.argument(3, 2, 2, 2), p.argument(1, 3, 3, 3))
        steps = "match: {kind: convolution, as: c}", "transpose_operand: {target: c, operand: 1, order: [1, 2, 3, 0]}"
        assert names(after(p.text(conv), *steps)) == "transpose conv_2d_nhwc_hwcf"

    def test_the_operand_to_pack_may_count_from_the_end(self):
        assert packed_shapes(after(self.matmul(), self.MATMUL, "pack: {target: mm, sizes: [0, 3], operand: -2}")) == [
            (5, 3, 3)
        ]

    def test_a_transposed_reduction_keeps_the_order_of_its_updates(self):
        p = Program()
        text = p.text(p.generic("ijk->k", "%r = arith.subf %x, %acc : T", p.argument(2, 3, 2), p.argument(2)))
        steps = MATCH, "specialize: {target: op}", "transpose_operand: {target: op, operand: 0, order: [1, 0, 2]}"
        assert names(after(text, *steps)) == "transpose generic"

    def test_a_bad_order_is_refused(self):
        step = "transpose_operand: {target: mm, operand: 0, order: [0, 0]}"
        assert "[0, 0] is not an order" in refusal(recipe(self.MATMUL, step), self.matmul())

    def test_greedy_packing(self):
        step = "pack_greedily: {target: mm, sizes: [4, 0, 2], multiple_of: [0, 5, 0], order: [k, m, n]}"
        assert packed_shapes(after(self.matmul(), self.MATMUL, step)) == [(2, 3, 2, 4), (3, 1, 2, 10), (2, 1, 4, 10)]

    @pytest.mark.parametrize("order", [(), (2, 1, 0), (1, 0, 2)])
    def test_single_tiles_need_no_reshape(self, order):
        p = Program()
        packed = p.pack(p.argument(2, "%n", 3), {2: 4}, order, 0)
        text = p.text(packed, p.unpack(packed, (2, "%n", 3), {2: 4}, order), p.pack(p.argument(8), {0: 4}))
        steps = "match: {op: [linalg.pack, linalg.unpack], as: moves}", "lower_pack: {target: moves, single_tile: true}"
        found = names(after(text, *steps)).split()
        assert [found.count(name) for name in ("transpose", "expand_shape", "pack", "unpack")] == [2, 0, 1, 0]

    def test_new_tensors_become_updates(self):
        p = Program()
        x, one = p.argument("%n"), p.scalar(1)
        pair = p.emit(f"tensor.from_elements {one}, {p.scalar(2)} : TYPE", (2,))
        ones = p.emit(f"tensor.generate %n {{\n^bb0(%i: index):\ntensor.yield {one} : f32\n}} : TYPE", ("%n",))
        parts = f"{x.name}, {pair.name}, {ones.name} : ({x.type}, {pair.type}, {ones.type})"
        text = p.text(p.emit(f"tensor.concat dim(0) {parts} -> TYPE", ("%m",)))
        match = "match: {op: [tensor.from_elements, tensor.generate, tensor.concat], as: new}"
        assert names(after(text, match, "lower_pad: {target: new}")) == "insert insert generic" + " insert_slice" * 3


class TestLoops:
    TILED = TestLayouts.MATMUL, "tile: {target: mm, sizes: [2, 4, 2], loops: [rows, cols, depth]}"

    @pytest.mark.parametrize("rows, fields, loops", [(7, "target: rows", 1), ("%n", "target: cols, depth: 2", 2)])
    def test_coalescing(self, rows, fields, loops):
        module = after(TestLayouts.matmul(rows), *self.TILED, f"coalesce: {{{fields}}}")
        assert len(ops_named(module, "scf.for")) == loops

    def test_an_innermost_loop_is_refused(self):
        assert "not in an scf.for" in refusal(recipe(*self.TILED, "coalesce: {target: depth}"), TestLayouts.matmul())

    def test_a_factor_of_at_most_leaves_no_remainder(self):
        steps = TestLayouts.MATMUL, "tile: {target: mm, sizes: [0, 1], loops: cols}"
        module = after(TestLayouts.matmul(), *steps, "unroll: {target: cols, factor: {at_most: 4}}")
        assert len(ops_named(module, "linalg.matmul")) == 3
