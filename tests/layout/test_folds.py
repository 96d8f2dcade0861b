"""The clean-ups in `canonicalize`, `fold_packs`, and the lowerings."""

import numpy as np
import pytest
from layout.checks import after, names
from layout.programs import Program
from support import TRAPS

import transform_dsl as td
from transform_dsl.dialects.linalg import Pack

CANONICALIZE = "canonicalize: {}"
FOLD = "fold_packs: {optional: true}"


class TestCanonicalize:
    def test_pack_of_unpack(self):
        p = Program()
        assert names(after(p.text(p.pack(p.unpacked_argument((8,), {0: 4}), {0: 4}, padding=1)), CANONICALIZE)) == ""

    def test_pack_that_rewrites_the_padding_stays(self):
        assert (
            names(after((TRAPS / "fold_unpack_pack_padding" / "before.mlir").read_text(), CANONICALIZE))
            == "unpack pack"
        )

    @pytest.mark.parametrize("size", [8, 7, "%n"])
    def test_unpack_of_pack(self, size):
        p = Program()
        packed = p.pack(p.argument(size), {0: 4}, padding=1)
        assert names(after(p.text(p.unpack(packed, (size,), {0: 4})), CANONICALIZE)) == ""

    def test_p2_dynamic_sizes_of_one_type_may_differ(self):
        p = Program()
        packed = p.pack(p.argument("%n"), {0: 4}, padding=1)
        text = p.text(p.unpack(packed, (p.size("s0 ceildiv 4 * 4", "%n"),), {0: 4}))
        assert td.run(after(text, CANONICALIZE), np.zeros(3, "f")).tolist() == [0, 0, 0, 1]

    @pytest.mark.parametrize(("size", "is_kept"), [(8, False), (7, True), ("%n", True)])
    def test_unneeded_padding(self, size, is_kept):
        p = Program()
        (pack,) = after(p.text(p.pack(p.argument(size), {0: 4}, padding=1)), CANONICALIZE).find(Pack)
        assert (pack.padding is not None) == is_kept

    def test_static_sizes_cross_over_and_casts_are_absorbed(self):
        text = """
        func.func @f(%a: tensor<3x8xf32>, %dest: tensor<?x2x?xf32>) -> tensor<?x2x?xf32> {
          %four = arith.constant 4 : index
          %b = tensor.cast %a : tensor<3x8xf32> to tensor<?x?xf32>
          %r = linalg.pack %b inner_dims_pos = [1] inner_tiles = [%four] into %dest : tensor<?x?xf32> -> tensor<?x2x?xf32>
          return %r : tensor<?x2x?xf32>
        }"""
        (pack,) = after(text, CANONICALIZE).find(Pack)
        assert (pack.source.type.shape, pack.dest.type.shape, pack.tiles) == ((3, 8), (3, 2, 4), (4,))

    def test_computed_destination(self):
        p = Program()
        source, dest = p.argument(2, 4), p.fill(1, 8)
        unpack = f"linalg.unpack {source.name} inner_dims_pos = [0] inner_tiles = [4] into {dest.name} : {source.type} -> TYPE"
        assert names(after(p.text(p.emit(unpack, (8,))), CANONICALIZE)) == "unpack"

    @pytest.mark.parametrize(
        ("sizes", "ops"), [([3, 5], "unpack"), ([2, 5], "extract_slice unpack"), ([3, 4], "unpack extract_slice")]
    )
    def test_slice_of_unpack(self, sizes, ops):
        p = Program()
        assert names(after(p.text(p.slice(p.unpacked_argument((3, 8), {1: 4}), [0, 0], sizes)), CANONICALIZE)) == ops

    @pytest.mark.parametrize(("padding", "folds"), [(2, True), (0, False), ("run time", False)])
    @pytest.mark.parametrize("source", ["splat", "fill"])
    def test_p1_uniform_source_folds_only_with_its_own_padding(self, source, padding, folds):
        p = Program()
        if padding == "run time":
            padding = p.emit(f"tensor.extract {p.argument().name}[] : tensor<f32>").name
        uniform = p.fill(2, 7) if source == "fill" else p.emit("arith.constant dense<2.0> : TYPE", (7,))
        assert ("pack" not in names(after(p.text(p.pack(uniform, {0: 4}, padding=padding)), CANONICALIZE))) == folds


class TestFoldPacks:
    @pytest.mark.parametrize(
        ("high", "padding", "ops"), [(3, None, "pack"), (1, 5, "pack"), (1, 0, "pad pack"), (7, None, "pad pack")]
    )
    def test_pad(self, high, padding, ops):
        p = Program()
        assert names(after(p.text(p.pack(p.pad(p.argument(5), [0], [high], 5), {0: 4}, padding=padding)), FOLD)) == ops

    def test_transposes_around_a_pack(self):
        p = Program()
        packed = p.pack(p.transpose(p.argument(2, 7, 9), [2, 0, 1]), {2: 2, 0: 4}, [1, 2, 0], 3)
        assert names(after(p.text(p.transpose(packed, [1, 2, 0, 4, 3])), FOLD)) == "pack"

    def test_transposes_around_an_unpack(self):
        p = Program()
        unpacked = p.unpack(p.transpose(p.argument(3, 2, 4, 4, 2), [1, 2, 0, 4, 3]), (9, 2, 7), {2: 2, 0: 4}, [1, 2, 0])
        assert names(after(p.text(p.transpose(unpacked, [2, 0, 1])), FOLD)) == "unpack"

    def test_transpose_that_mixes_tiles_and_outer_dims_stays(self):
        p = Program()
        assert names(after(p.text(p.transpose(p.pack(p.argument(8), {0: 4}), [1, 0])), FOLD)) == "pack transpose"

    @pytest.mark.parametrize("element", ["i8", "f16", "f64"])
    def test_constants(self, element):
        p = Program(element)
        values = np.arange(15, dtype=int if element == "i8" else float).reshape(3, 5).tolist()
        weights = p.transpose(p.emit(f"arith.constant dense<{values}> : TYPE", (3, 5)), [1, 0])
        packed = p.pack(weights, {1: 2, 0: 4}, [1, 0], 7)
        assert names(after(p.text(packed, p.unpack(packed, (6, 3), {1: 2, 0: 4}, [1, 0])), FOLD)) == ""


class TestLowering:
    LOWER = "match: {op: [linalg.pack, linalg.unpack], as: moves}", "lower_pack: {target: moves}"

    @pytest.mark.parametrize("shape", [(7, 9), ("%m", "%n")])
    def test_pack_and_unpack(self, shape):
        p = Program()
        packed = p.pack(p.argument(*shape), {1: 4, 0: 2}, [1, 0], 3)
        module = after(p.text(packed, p.unpack(packed, shape, {1: 4, 0: 2}, [1, 0])), *self.LOWER)
        assert names(module) == "pad expand_shape transpose transpose collapse_shape extract_slice copy"

    def test_one_tile_needs_no_transpose(self):
        p = Program()
        packed = p.pack(p.argument(3, 5), {0: 4, 1: 8}, padding=3)
        module = after(p.text(packed, p.unpack(packed, (3, 5), {0: 4, 1: 8})), *self.LOWER)
        assert names(module) == "pad insert_slice extract_slice"

    def test_pad_becomes_a_fill_and_a_copy(self):
        p = Program()
        steps = "match: {op: tensor.pad, as: pad}", "lower_pad: {target: pad}", "insert_to_copy: {target: pad}"
        module = after(p.text(p.pad(p.argument("%n", 3), [1, 0], [2, 1], 5)), *steps)
        assert names(module) == "fill extract_slice copy insert_slice"

    def test_padding_that_varies(self):
        text = """
        func.func @f(%a: tensor<2xi32>) -> tensor<5xi32> {
          %r = tensor.pad %a low[1] high[2] {
          ^bb0(%i: index):
            %n = arith.index_cast %i : index to i32
            tensor.yield %n : i32
          } : tensor<2xi32> to tensor<5xi32>
          return %r : tensor<5xi32>
        }"""
        module = after(text, "match: {op: tensor.pad, as: pad}", "lower_pad: {target: pad}")
        assert td.run(module, np.array([8, 9], "i")).tolist() == [0, 8, 9, 3, 4]
