"""What the name of each linalg op stands for: its loops and indexing maps, and which formula is its body."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from transform_dsl.errors import BadInput
from transform_dsl.ir import I64, AffineMap, Attribute, Dense, Dim, Expr, inverse_permutation
from transform_dsl.syntax import attribute_text, spellings

IteratorKind = Literal["parallel", "reduction"]
Options = tuple[tuple[str, Attribute], ...]

# Name, loops in order, and an einsum; the loops that the output lacks reduce. In the first operand, a letter whose
# capital is a loop too is a sliding window: h stands for h * stride + H * dilation.
_PRODUCTS = """
    dot                            k          k,k->
    matvec                         mk         mk,k->m
    vecmat                         nk         k,kn->n
    matmul                         mnk        mk,kn->mn
    batch_matvec                   bmk        bmk,bk->bm
    batch_vecmat                   bnk        bk,bkn->bn
    batch_matmul                   bmnk       bmk,bkn->bmn
    batch_reduce_matmul            bmnk       bmk,bkn->mn
    mmt4d                          mnkxyz     mkxz,nkyz->mnxy
    batch_mmt4d                    bmnkxyz    bmkxz,bnkyz->bmnxy
    conv_1d                        wW         w,W->w
    conv_2d                        hwHW       hw,HW->hw
    conv_3d                        dhwDHW     dhw,DHW->dhw
    conv_1d_nwc_wcf                nwfWc      nwc,Wcf->nwf
    conv_1d_ncw_fcw                nfwcW      ncw,fcW->nfw
    conv_2d_nhwc_hwcf              nhwfHWc    nhwc,HWcf->nhwf
    conv_2d_nhwc_fhwc              nhwfHWc    nhwc,fHWc->nhwf
    conv_2d_nchw_fchw              nfhwcHW    nchw,fcHW->nfhw
    conv_2d_ngchw_fgchw            ngfhwcHW   ngchw,fgcHW->ngfhw
    conv_2d_ngchw_gfchw            ngfhwcHW   ngchw,gfcHW->ngfhw
    conv_2d_nhwgc_gfhwc            nhwgfHWc   nhwgc,gfHWc->nhwgf
    conv_3d_ndhwc_dhwcf            ndhwfDHWc  ndhwc,DHWcf->ndhwf
    conv_3d_ncdhw_fcdhw            nfdhwcDHW  ncdhw,fcDHW->nfdhw
    depthwise_conv_1d_nwc_wc       nwcW       nwc,Wc->nwc
    depthwise_conv_1d_ncw_cw       nwcW       ncw,cW->ncw
    depthwise_conv_1d_nwc_wcm      nwcmW      nwc,Wcm->nwcm
    depthwise_conv_2d_nhwc_hwc     nhwcHW     nhwc,HWc->nhwc
    depthwise_conv_2d_nchw_chw     nhwcHW     nchw,cHW->nchw
    depthwise_conv_2d_nhwc_hwcm    nhwcmHW    nhwc,HWcm->nhwcm
    depthwise_conv_3d_ndhwc_dhwc   ndhwDHWc   ndhwc,DHWc->ndhwc
    depthwise_conv_3d_ncdhw_cdhw   ndhwDHWc   ncdhw,cDHW->ncdhw
    depthwise_conv_3d_ndhwc_dhwcm  ndhwmDHWc  ndhwc,DHWcm->ndhwcm
"""
# Products with a twin that takes a zero point for each input: quantized_matmul, conv_2d_nhwc_hwcf_q.
_QUANTIZED = """
    matmul batch_matmul conv_2d_nhwc_hwcf conv_2d_nhwc_fhwc conv_2d_nchw_fchw conv_2d_ngchw_gfchw conv_2d_nhwgc_gfhwc
    conv_3d_ndhwc_dhwcf depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwcm
"""
_POOLS = {
    "nwc": "sum max min max_unsigned min_unsigned",
    "ncw": "sum max",
    "nhwc": "sum max min max_unsigned min_unsigned",
    "nchw": "sum max",
    "ndhwc": "sum max min",
}
UNARY = ("exp", "log", "abs", "ceil", "floor", "negf", "reciprocal", "round", "sqrt", "rsqrt", "square", "tanh", "erf")
_BINARY = (
    "add",
    "sub",
    "mul",
    "div",
    "div_unsigned",
    "max_signed",
    "min_signed",
    "max_unsigned",
    "min_unsigned",
    "powf",
)
ARITIES = dict.fromkeys(UNARY, 1) | dict.fromkeys(_BINARY, 2) | {"select": 3}

CAST = spellings.Choice("cast", "#linalg.type_fn", ("cast_signed", "cast_unsigned"))
KIND = spellings.Choice("kind", "#linalg.elementwise_kind", tuple(ARITIES))
PERMUTATION, DIMENSIONS = spellings.Ints("permutation"), spellings.Ints("dimensions")


class Definition(NamedTuple):
    formula: str  # see `formulas`; empty if the op's text holds its body, or its `kind` names it
    input_count: int | None
    options: tuple[str, ...] = ()  # attributes that the op keeps in its `options`
    layout: str = ""  # the attribute that gives its maps; the op keeps only the maps
    loops: str = ""
    einsum: str = ""


class LoopNest(NamedTuple):
    maps: tuple[AffineMap, ...]
    iterators: tuple[IteratorKind, ...]


def _definitions() -> dict[str, Definition]:
    windowed = ("dilations", "strides")
    table = {
        "fill": Definition("first", 1),
        "copy": Definition("cast", 1, ("cast",)),
        "transpose": Definition("first", 1, layout="permutation"),
        "broadcast": Definition("first", 1, layout="dimensions"),
        "map": Definition("", None),
        "reduce": Definition("", None, layout="dimensions"),
        "elementwise": Definition("", None, ("kind",), "indexing_maps"),
        "contract": Definition("product", 2, ("cast",), "indexing_maps"),
    }
    for function, arity in ARITIES.items():
        if function not in ("max_unsigned", "min_unsigned"):
            table[function.removesuffix("_signed")] = Definition(function, arity)
    for name, loops, einsum in map(str.split, _PRODUCTS.strip().splitlines()):
        table[name] = Definition("product", 2, windowed if "d_n" in name else (), "", loops, einsum)
    for name in _QUANTIZED.split():
        twin = table[name]._replace(formula="quantized", input_count=4, einsum=table[name].einsum.replace("->", ",,->"))
        table[f"{name}_q" if "conv" in name else f"quantized_{name}"] = twin
    for name in ("matmul", "batch_matmul", "batch_reduce_matmul"):
        table[name] = table[name]._replace(options=("cast",), layout="indexing_maps")
    for layout, kinds in _POOLS.items():
        window = layout.replace("n", "").replace("c", "").upper()
        for kind in kinds.split():
            einsum = f"{layout},{window}->{layout}"
            table[f"pooling_{layout}_{kind}"] = Definition(f"pool_{kind}", 2, windowed, "", layout + window, einsum)
    return {f"linalg.{name}": definition for name, definition in table.items()}


DEFINITIONS = _definitions()
GENERIC = "linalg.generic"
HAVE_BODIES = ("linalg.map", "linalg.reduce")
# These take tensors whose shapes agree exactly, and their text leaves the result types out.
SHAPE_KEEPING = (*HAVE_BODIES, "linalg.transpose", "linalg.broadcast")


@lru_cache(maxsize=1024)
def loop_nest(name: str, ranks: tuple[int, ...], options: Options) -> LoopNest:
    """The loops of a named op whose operands have these ranks. `options` may hold its layout attribute."""
    definition, given, rank = DEFINITIONS[name], dict(options), ranks[-1]
    if "indexing_maps" in given or name == "linalg.contract":
        maps = spellings.INDEXING_MAPS.take(given)
        if definition.einsum:
            return LoopNest(maps, _einsum_nest(definition, ()).iterators)
        if name == "linalg.elementwise" or not maps:
            return LoopNest(maps, _iterators(rank, range(rank)))
        return LoopNest(maps, _iterators(maps[-1].dim_count, maps[-1].positions))
    if definition.einsum:
        return _einsum_nest(definition, options)
    identity = AffineMap.identity(rank)
    if name == "linalg.transpose":
        source = AffineMap.projection(rank, inverse_permutation(_dims(PERMUTATION, given, rank, rank)))
    elif name == "linalg.broadcast":
        source = _without(rank, _dims(DIMENSIONS, given, rank, rank - ranks[0]))
    elif name == "linalg.reduce":
        kept = _without(ranks[0], _dims(DIMENSIONS, given, ranks[0], ranks[0] - rank))
        half = len(ranks) // 2
        return LoopNest((AffineMap.identity(ranks[0]),) * half + (kept,) * half, _iterators(ranks[0], kept.positions))
    else:
        takes_scalars = name not in ("linalg.map", "linalg.elementwise")
        maps = tuple(AffineMap(rank, ()) if takes_scalars and not its else identity for its in ranks)
        return LoopNest(maps, _iterators(rank, range(rank)))
    return LoopNest((source, identity), _iterators(rank, range(rank)))


def _iterators(count: int, parallel: Sequence[int | None]) -> tuple[IteratorKind, ...]:
    return tuple("parallel" if loop in parallel else "reduction" for loop in range(count))


def _without(rank: int, dims: Sequence[int]) -> AffineMap:
    return AffineMap.projection(rank, (dim for dim in range(rank) if dim not in dims))


def _dims(spelling: spellings.Ints, given: dict[str, Attribute], rank: int, count: int) -> tuple[int, ...]:
    dims: tuple[int, ...] = spelling.take(given)
    if len(dims) != count or len(set(dims) & set(range(rank))) != count:
        fix = f"for these operands, name {max(count, 0)} distinct dims out of {rank}, counting from 0"
        raise BadInput(f"the {spelling.key} {list(dims)} cannot be right for the operands' ranks", fix=fix)
    return dims


def _einsum_nest(definition: Definition, options: Options) -> LoopNest:
    loops, operands = definition.loops, definition.einsum.replace("->", ",").split(",")
    results: list[list[Expr]] = [[Dim(loops.index(letter)) for letter in letters] for letters in operands]
    sliding = [letter for letter in operands[0] if letter.upper() in loops]
    strides, dilations = (_window_steps(key, dict(options), len(sliding)) for key in ("strides", "dilations"))
    for letter, stride, dilation in zip(sliding, strides, dilations):
        position, offset = Dim(loops.index(letter)), Dim(loops.index(letter.upper()))
        results[0][operands[0].index(letter)] = position * stride + offset * dilation
    maps = tuple(AffineMap(len(loops), tuple(expressions)) for expressions in results)
    return LoopNest(maps, _iterators(len(loops), maps[-1].positions))


def _window_steps(key: str, given: dict[str, Attribute], count: int) -> list[int]:
    steps = given.get(key)
    if steps is None:
        return [1] * count
    if not (isinstance(steps, Dense) and steps.type.shape == (count,) and steps.type.element == I64):
        raise BadInput(
            f"'{key}' cannot be {attribute_text(steps)[:80]}", fix=f"write it like dense<1> : tensor<{count}xi64>"
        )
    values = memoryview(steps.data).cast("q").tolist()
    return values * count if len(values) == 1 else values


def verify_counts(name: str, inputs: int, outputs: int) -> None:
    expected = DEFINITIONS[name].input_count
    wanted = inputs if expected is None else expected, max(inputs, 1) if name == "linalg.reduce" else 1
    if (inputs, outputs) != wanted:
        cause = f"{name} takes {wanted[0]} inputs and {wanted[1]} outputs, not {inputs} and {outputs}"
        raise BadInput(cause, fix="correct the ins(...) and outs(...)")
