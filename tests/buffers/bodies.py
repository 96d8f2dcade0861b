"""Small functions on memrefs, for the tests of native code and of `to_tensors`."""

import numpy as np

LINE, SQUARE = "memref<8xi32>", "memref<4x4xi32>"
ANY_LINE = "memref<?xi32, strided<[?], offset: ?>>"


def function(body, arguments=f"%a: {LINE}, %b: {LINE}, %m: {SQUARE}, %n: index", results="", before=""):
    """The body sees the indices %c0 to %c4, and the i32 %one. Its results are %r0, %r1 and so on."""
    returned = ", ".join(f"%r{i}" for i in range(results.count(", ") + 1))
    return f"""{before}
    func.func @f({arguments}) -> ({results}) {{
      {" ".join(f"%c{n} = arith.constant {n} : index" for n in range(5))}
      %one = arith.constant 1 : i32
      {body}
      return {f"{returned} : {results}" if results else ""}
    }}"""


def inputs(n=3):
    a = np.arange(8, dtype=np.int32)
    return [a * a + 1, 50 - 3 * a, np.arange(100, 116, dtype=np.int32).reshape(4, 4), np.asarray(n)]


def doubled(source, dest, type=LINE, dest_type=None):
    """A linalg op that writes twice each element of the source."""
    types = f"ins({source} : {type}) outs({dest} : {dest_type or type})"
    return f"linalg.map {types} (%x: i32, %o: i32) {{ %y = arith.addi %x, %x : i32 linalg.yield %y : i32 }}\n"


def copied(source, dest, type=LINE):
    return f"memref.copy {source}, {dest} : {type} to {type}\n"


def part(name, offset, size=4, stride=1, of="%a"):
    """A subview, of the type ANY_LINE."""
    type = f"memref<{size}xi32, strided<[?], offset: ?>>"
    return f"""{name}_whole = memref.cast {of} : {LINE} to {ANY_LINE}
      {name}_part = memref.subview {name}_whole[{offset}] [{size}] [{stride}] : {ANY_LINE} to {type}
      {name} = memref.cast {name}_part : {type} to {ANY_LINE}\n"""


MASK = "%mask = arith.constant dense<[true, false, true, true]> : vector<4xi1>\n"
LANES = f"%v = vector.load %b[%c1] : {LINE}, vector<4xi32>\n"

# Each is the arguments of `function`. `to_tensors` lifts them all.
PLAIN = {
    "swap": {"body": f"%t = memref.alloc() : {LINE}\n" + copied("%a", "%t") + copied("%b", "%a") + copied("%t", "%b")},
    "copy_then_update": {"body": copied("%a", "%b") + doubled("%a", "%a")},
    "disjoint_halves": {"body": part("%low", 0) + part("%high", 4) + doubled("%low", "%high", ANY_LINE)},
    "one_window_twice": {"body": part("%p", "%n") + part("%q", "%n") + doubled("%p", "%q", ANY_LINE)},
    "backwards": {"body": part("%p", 6, stride=-2) + part("%q", 0, of="%b") + doubled("%q", "%p", ANY_LINE)},
    "reshapes": {
        "body": f"""%rows = memref.expand_shape %a [[0, 1]] output_shape [2, 4] : {LINE} into memref<2x4xi32>
          %turned = memref.transpose %rows (i, j) -> (j, i) : memref<2x4xi32> to memref<4x2xi32, strided<[1, 4]>>
          %flat = memref.collapse_shape %m [[0, 1]] : {SQUARE} into memref<16xi32>
          %x = memref.load %flat[%n] : memref<16xi32>
          memref.store %x, %turned[%c2, %c1] : memref<4x2xi32, strided<[1, 4]>>
          memref.store %one, %flat[%c4] : memref<16xi32>"""
    },
    "affine_nest": {
        "body": f"""affine.for %i = 0 to min affine_map<()[s0] -> (s0 + 1, 4)>()[%n] {{
            affine.for %j = affine_map<(d0) -> (d0)>(%i) to 4 step 2 {{
              affine.if affine_set<(d0, d1) : (d0 + d1 - 2 >= 0, d0 mod 2 == 0)>(%i, %j) {{
                %x = affine.load %a[%i + %j] : {LINE}
                affine.store %x, %m[%j, 3 - %i] : {SQUARE}
              }} else {{
                %v = affine.vector_load %m[%i, 0] : {SQUARE}, vector<4xi32>
                affine.vector_store %v, %b[%j] : {LINE}, vector<4xi32>
          }} }} }}"""
    },
    "reductions": {
        "body": f"""%r0, %r1 = affine.parallel (%i) = (0) to (symbol(%n)) reduce ("mins", "muli") -> (i32, i32) {{
            %x = affine.load %b[%i] : {LINE}
            affine.yield %x, %x : i32, i32
          }}
          %r2 = scf.parallel (%i, %j) = (%c0, %c1) to (%n, %c4) step (%c1, %c2) init (%one) -> i32 {{
            %x = memref.load %m[%i, %j] : {SQUARE}
            scf.reduce(%x : i32) {{ ^bb0(%p: i32, %q: i32): %s = arith.addi %p, %q : i32 scf.reduce.return %s : i32 }}
          }}""",
        "results": "i32, i32, i32",
    },
    "atomics": {
        "body": f"""scf.forall (%i) in (8) {{
            %x = memref.load %b[%i] : {LINE}
            %old = memref.atomic_rmw addi %x, %a[%c1] : (i32, {LINE}) -> i32
          }}
          %r0 = memref.atomic_rmw assign %one, %a[%c2] : (i32, {LINE}) -> i32
          %r1 = memref.generic_atomic_rmw %a[%c3] : {LINE} {{
            ^bb0(%x: i32): %y = arith.muli %x, %x : i32 memref.atomic_yield %y : i32
          }}""",
        "results": "i32, i32",
    },
    "switch": {
        "body": f"""scf.for %i = %c0 to %c4 step %c1 {{
            %x = scf.index_switch %i -> i32
            case 2 {{ {doubled("%a", "%a")} scf.yield %one : i32 }}
            case 0 {{ %y = memref.load %a[%c3] : {LINE} scf.yield %y : i32 }}
            default {{ %y = memref.load %a[%c4] : {LINE} scf.yield %y : i32 }}
            scf.execute_region {{ memref.store %x, %b[%i] : {LINE} scf.yield }}
          }}"""
    },
    "while": {
        "body": f"""%r0 = scf.while (%i = %c0) : (index) -> index {{
            {doubled("%a", "%a")}
            %more = arith.cmpi slt, %i, %n : index
            scf.condition(%more) %i : index
          }} do {{ ^bb0(%i: index):
            %x = memref.load %a[%i] : {LINE}
            memref.store %x, %b[%i] : {LINE}
            %next = arith.addi %i, %c1 : index
            scf.yield %next : index
          }}""",
        "results": "index",
    },
    "masked": {
        "body": f"""{MASK}{LANES}
          %w = vector.maskedload %a[%n], %mask, %v : {LINE}, vector<4xi1>, vector<4xi32> into vector<4xi32>
          %x = vector.expandload %a[%c1], %mask, %w : {LINE}, vector<4xi1>, vector<4xi32> into vector<4xi32>
          vector.compressstore %m[%c1, %c0], %mask, %x : {SQUARE}, vector<4xi1>, vector<4xi32>
          %wide = vector.shape_cast %w : vector<4xi32> to vector<1x4xi32>
          %wide_mask = vector.shape_cast %mask : vector<4xi1> to vector<1x4xi1>
          vector.maskedstore %b[%c4], %wide_mask, %wide : {LINE}, vector<1x4xi1>, vector<1x4xi32>
          vector.mask %mask {{ vector.transfer_write %x, %a[%c0] : vector<4xi32>, {LINE} }} : vector<4xi1>"""
    },
    "scatter": {
        "body": f"""{MASK}{LANES}
          %at = arith.constant dense<[7, 99, -1, 2]> : vector<4xi32>
          %w = vector.gather %m[%c1, %c1] [%at], %mask, %v : {SQUARE}, vector<4xi32>, vector<4xi1>, vector<4xi32>
            into vector<4xi32>
          vector.scatter %m[%c0, %c2] [%at], %mask, %w : {SQUARE}, vector<4xi32>, vector<4xi1>, vector<4xi32>"""
    },
    "globals": {
        "before": f"""memref.global constant @table : {LINE} = dense<[3, 1, 4, 1, 5, 9, 2, 6]>
          memref.global @state : {LINE} = dense<7>""",
        "body": f"""%table = memref.get_global @table : {LINE}
          %first = memref.get_global @state : {LINE}
          {copied("%first", "%a")}{doubled("%table", "%first")}
          %second = memref.get_global @state : {LINE}
          {copied("%second", "%b")}""",
    },
    "returned": {
        "body": f"""%r0 = memref.alloc() : {LINE}
          {doubled("%a", "%r0")}
          %r1 = bufferization.clone %r0 : {LINE} to {LINE}
          memref.store %one, %r0[%n] : {LINE}
          %r2 = memref.assume_alignment %b, 4 : {LINE}
          memref.store %one, %b[%n] : {LINE}""",
        "results": f"{LINE}, {LINE}, {LINE}",
    },
    "dynamic_temporary": {
        "body": f"""%t = memref.alloc(%n) : memref<?xi32>
          linalg.fill ins(%one : i32) outs(%t : memref<?xi32>)
          %size = memref.dim %t, %c0 : memref<?xi32>
          %window = memref.subview %a[1] [%size] [1] : {LINE} to memref<?xi32, strided<[1], offset: 1>>
          {doubled("%t", "%window", "memref<?xi32>", "memref<?xi32, strided<[1], offset: 1>>")}
          memref.dealloc %t : memref<?xi32>"""
    },
    "tensor_of_old_contents": {
        "body": f"""%r0 = bufferization.to_tensor %a : {LINE} to tensor<8xi32>
          {doubled("%a", "%a")}
          %held = bufferization.to_buffer %r0 : tensor<8xi32> to {LINE}
          memref.store %one, %held[%c2] : {LINE}
          {copied("%held", "%b")}""",
        "results": "tensor<8xi32>",
    },
}

# `to_tensors` refuses each of these, with that cause.
TANGLED = {
    "selected": (
        "arith.select passes on %a, so which memory a memref views is decided at run time",
        {
            "body": f"""%is_first = arith.cmpi eq, %n, %c3 : index
              %either = arith.select %is_first, %a, %b : {LINE}
              scf.for %i = %c1 to %c4 step %c1 {{
                %before = arith.subi %i, %c1 : index
                %x = memref.load %a[%before] : {LINE}
                memref.store %x, %either[%i] : {LINE}
              }}"""
        },
    ),
    "new_in_each_iteration": (
        "scf.for passes on %a",
        {
            "body": f"""%old, %r0 = scf.for %i = %c0 to %c4 step %c1 iter_args(%p = %a, %q = %b) -> ({LINE}, {LINE}) {{
                %new = memref.alloc() : {LINE}
                linalg.fill ins(%one : i32) outs(%new : {LINE})
                linalg.add ins(%p, %q : {LINE}, {LINE}) outs(%new : {LINE})
                scf.yield %q, %new : {LINE}, {LINE}
              }}
              {copied("%old", "%a")}""",
            "results": LINE,
        },
    ),
    "grown": (
        "scf.for passes on %first",
        {
            "body": """%first = memref.alloc(%c0) : memref<?xi32>
              %r0 = scf.for %i = %c0 to %c4 step %c1 iter_args(%old = %first) -> memref<?xi32> {
                %size = arith.addi %i, %c1 : index
                %new = memref.realloc %old(%size) : memref<?xi32> to memref<?xi32>
                %x = memref.load %a[%i] : memref<8xi32>
                memref.store %x, %new[%i] : memref<?xi32>
                scf.yield %new : memref<?xi32>
              }""",
            "results": "memref<?xi32>",
        },
    ),
    "reinterpreted": (
        "memref.extract_strided_metadata views the memory of %p in a way that no op on tensors can",
        {
            "body": part("%p", "%n", 2, 2)
            + f"""%base, %r0, %size, %r1 = memref.extract_strided_metadata %p
                : {ANY_LINE} -> memref<i32>, index, index, index
              %q = memref.reinterpret_cast %base to offset: [%r0], sizes: [%size], strides: [%c1]
                : memref<i32> to {ANY_LINE}
              linalg.fill ins(%one : i32) outs(%q : {ANY_LINE})""",
            "results": "index, index",
        },
    ),
    "bytes": (
        "memref.view views the memory of %bytes",
        {
            "body": f"""%bytes = memref.alloc() : memref<64xi8>
              %p = memref.view %bytes[%c0][] : memref<64xi8> to {LINE}
              %q = memref.view %bytes[%c4][] : memref<64xi8> to {LINE}
              {copied("%a", "%p")}{copied("%b", "%q")}{copied("%p", "%a")}"""
        },
    ),
    "vector_items": (
        "vector.type_cast views the memory of %m",
        {
            "body": f"""{LANES}%whole = vector.type_cast %m : {SQUARE} to memref<vector<4x4xi32>>
              %rows = vector.type_cast %whole : memref<vector<4x4xi32>> to memref<4xvector<4xi32>>
              %row = memref.load %rows[%n] : memref<4xvector<4xi32>>
              memref.store %v, %rows[%c1] : memref<4xvector<4xi32>>
              vector.store %row, %a[%c2] : {LINE}, vector<4xi32>"""
        },
    ),
    "ownership": (
        "bufferization.dealloc takes %t, and has no counterpart on tensors",
        {
            "body": f"""%yes = arith.constant true
              %t = memref.alloc() : {LINE}
              %r0, %r1 = bufferization.dealloc (%t : {LINE}) if (%yes) retain (%t, %a : {LINE}, {LINE})""",
            "results": "i1, i1",
        },
    ),
    "recursion": (
        "func.call shares %p with @shift, which may read and write it",
        {
            "before": f"""func.func private @shift(%p: {LINE}, %q: {LINE}, %i: index) {{
                %c0 = arith.constant 0 : index %c1 = arith.constant 1 : index
                %more = arith.cmpi sgt, %i, %c0 : index
                scf.if %more {{
                  %next = arith.subi %i, %c1 : index
                  %x = memref.load %p[%i] : {LINE}
                  memref.store %x, %q[%next] : {LINE}
                  func.call @shift(%p, %q, %next) : ({LINE}, {LINE}, index) -> ()
                }}
                return
              }}""",
            "body": f"func.call @shift(%a, %a, %c4) : ({LINE}, {LINE}, index) -> ()",
        },
    ),
}
