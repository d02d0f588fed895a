"""A small graph for every step that takes a rewrite.

Each is `inputs => outputs <constants> { nodes }`, with the two opsets and, if it matters, how many
nodes it should have afterwards. `N` is run at several sizes. `{T}` is run as each float type.
"""

from dataclasses import dataclass

IMAGE = "(float[N,2,5,6] x) => (float[?,?,?,?] y)"
MATRIX = "(float[N,6] x) => (float[?,?] y)"
CUBE = "(float[N,3,4] x) => (float[?,?,?] y)"
FREE_CUBE = "(float[N,M,K] x) => (float[?,?,?] y)"
SUM_STEP = (
    "body = b (float[2] s, float[2] e) => (float[2] t, float[2] o) { t = Add(s, e) o = Neg(t) }"
)
STATISTICS = "float[2] s = {1, 2}, float[2] b = {3, 4}, float[2] m = {0.5, 1}, float[2] v = {2, 3}"
ROI = "<float[1,4] r = {0.5, 0.5, 4, 3}, int64[1] i = {0}> { y = RoiAlign <output_height = 2, output_width = 2"
HEADS = "float[N,1,3,4] q, float[N,1,4,4] k, float[N,1,4,4] v"
GRID = "(float[N,2,5,6] x, float[N,3,3,2] g) => (float[?,?,?,?] y)"


@dataclass
class Case:
    source: int
    target: int
    text: str
    nodes: int | None = None
    sizes: tuple = (1, 3)
    engine: str = "onnxruntime"  # for the source

    def __str__(self):
        return f"{self.source}-{self.target}-{self.text.partition('=>')[2].partition('=')[2][:40]}"


def both_ways(old, new, old_text, new_text, nodes=1, **options):
    return [Case(old, new, old_text, nodes, **options), Case(new, old, new_text, nodes, **options)]


EXACT = [
    *(
        case
        for op, since in [("ReduceSum", 13)]
        + [
            (f"Reduce{kind}", 18)
            for kind in "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()
        ]
        for case in [
            *both_ways(
                since - 1,
                since,
                f"{CUBE} {{ a = Abs(x) y = {op} <axes = [1, -1]> (a) }}",
                f"{CUBE} <int64[2] k = {{1, -1}}> {{ a = Abs(x) y = {op} (a, k) }}",
                nodes=2,
            ),
            Case(11, 10, f"{CUBE} {{ a = Abs(x) y = {op} <axes = [-2]> (a) }}", 2),
        ]
    ),
    Case(18, 17, f"{CUBE} {{ y = ReduceMax <noop_with_empty_axes = 1> (x) }}", 1),
    Case(18, 13, f"{CUBE} {{ y = ReduceMean (x) }}", 1),
    *both_ways(
        11,
        13,
        f"{MATRIX} {{ u = Unsqueeze <axes = [0, -1]> (x) y = Squeeze <axes = [0, 3]> (u) }}",
        f"{MATRIX} <int64[2] a = {{0, -1}}> {{ u = Unsqueeze (x, a) y = Squeeze (u, a) }}",
        nodes=2,
    ),
    Case(
        11, 10, f"{MATRIX} {{ u = Unsqueeze <axes = [-1]> (x) y = Squeeze <axes = [-1]> (u) }}", 2
    ),
    *both_ways(
        11,
        13,
        f"{MATRIX} {{ a, y = Split <axis = 1, split = [2, 4]> (x) }}",
        f"{MATRIX} <int64[2] s = {{2, 4}}> {{ a, y = Split <axis = 1> (x, s) }}",
    ),
    *both_ways(
        13,
        18,
        f"{MATRIX} {{ a, y = Split <axis = 1> (x) }}",
        f"{MATRIX} {{ a, y = Split <axis = 1, num_outputs = 2> (x) }}",
    ),
    Case(
        18,
        13,
        "(float[N,7] x) => (float[?,?] y) { a, b, y = Split <axis = 1, num_outputs = 3> (x) }",
        1,
    ),
    *(
        Case(
            18,
            target,
            f"{MATRIX} {{ a, b, c = Split <num_outputs = 3> (x) y = Concat <axis = 0> (c, a, b) }}",
            sizes=(3, 5, 7),
        )
        for target in (13, 11)
    ),
    Case(11, 10, f"{MATRIX} {{ a, b = Split <axis = -1> (x) y = Concat <axis = -2> (b, a) }}", 2),
    *both_ways(
        9,
        10,
        f"{MATRIX} {{ y = Slice <starts = [1], ends = [-1], axes = [1]> (x) }}",
        f"{MATRIX} <int64[1] s = {{1}}, int64[1] e = {{-1}}> {{ y = Slice (x, s, e, s, s) }}",
    ),
    Case(
        13, 9, f"{MATRIX} <int32[1] s = {{1}}, int32[1] e = {{-1}}> {{ y = Slice (x, s, e, e) }}", 1
    ),
    *both_ways(
        9,
        10,
        f"{MATRIX} {{ y, i = TopK <k = 2> (x) }}",
        f"{MATRIX} <int64[1] k = {{2}}> {{ y, i = TopK (x, k) }}",
    ),
    Case(11, 10, f"{CUBE} <int64[1] k = {{2}}> {{ y, i = TopK <axis = -2> (x, k) }}", 1),
    *both_ways(
        10,
        13,
        "({T}[N,6] x) => ({T}[?,?] y) { y = Pad <pads = [0, 1, 2, 0], value = 1.5> (x) }",
        "({T}[N,6] x) => ({T}[?,?] y) <int64[4] p = {0, 1, 2, 0}, float f = {1.5}>"
        " { v = Cast <to = {code}> (f) y = Pad (x, p, v) }",
        engine="reference",
    ),
    Case(
        18, 13, f"{CUBE} <int64[2] p = {{1, 2}}, int64[1] a = {{-2}}> {{ y = Pad (x, p, , a) }}", 1
    ),
    Case(18, 13, f"{CUBE} <int64[1] a = {{1}}> {{ s = Shape <end = 2> (x) y = Pad (x, s, , a) }}"),
    Case(19, 18, f'{MATRIX} <int64[4] p = {{0, 1, 0, 2}}> {{ y = Pad <mode = "edge"> (x, p) }}', 1),
    Case(
        10,
        13,
        "({T}[N,6] x) => ({T}[?,?] y) { y = Clip <min = -0.5, max = 0.25> (x) }",
        1,
        engine="reference",
    ),
    Case(10, 11, f"{MATRIX} {{ y = Clip <max = 0.25> (x) }}", 1),
    Case(13, 10, f"{MATRIX} <float m = {{0.25}}> {{ y = Clip (x, , m) }}", 1),
    Case(
        11,
        10,
        f"{MATRIX} <float h = {{0.5}}> {{ l = ReduceMean <keepdims = 0> (x) y = Clip (x, l, h) }}",
    ),
    Case(13, 10, f"{MATRIX} <float l = {{2}}, float h = {{1}}> {{ y = Clip (x, l, h) }}", 1),
    Case(12, 11, "(double[N,6] x, double l) => (double[?,?] y) { y = Clip (x, l) }"),
    Case(13, 11, "(int64[N,6] x) => (int64[?,?] y) <int64 l = {1}> { y = Clip (x, l) }"),
    *both_ways(
        7,
        10,
        f"{MATRIX} {{ d, m = Dropout (x) y = Add (d, m) }}",
        f"{MATRIX} {{ d, m = Dropout (x) f = Cast <to = 1> (m) y = Add (d, f) }}",
        nodes=None,
    ),
    *both_ways(
        7,
        13,
        f"{MATRIX} {{ y, unread = Dropout <ratio = 0.25> (x) }}",
        f"{MATRIX} <float r = {{0.25}}, bool t = {{0}}> {{ y = Dropout <seed = 1> (x, r, t) }}",
    ),
    *(
        case
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for case in [
            Case(11, 13, f"{MATRIX} {{ y = {op} (x) }}", 1),
            Case(11, 13, f"{CUBE} {{ y = {op} <axis = 2> (x) }}", 1),
            Case(11, 13, f"(float[N,5,1,1] x) => (float[?,?,?,?] y) {{ y = {op} (x) }}", 1),
            Case(11, 13, f"{CUBE} {{ y = {op} (x) }}", 3, sizes=(0, 2)),
            Case(11, 13, f"{FREE_CUBE} {{ y = {op} (x) }}"),
            Case(9, 18, f"{FREE_CUBE} {{ y = {op} <axis = 0> (x) }}", 4),
            Case(13, 12, f"{CUBE} {{ y = {op} (x) }}", 1),
            Case(13, 12, f"{CUBE} {{ y = {op} <axis = 1> (x) }}", 3),
            Case(13, 9, f"{FREE_CUBE} {{ y = {op} <axis = -3> (x) }}", 3),
            Case(11, 10, f"{CUBE} {{ y = {op} <axis = -2> (x) }}", 1),
        ]
    ),
    Case(11, 13, "(float[2,M,N] x) => (float[?,?,?] y) { y = Softmax (x) }", sizes=(0, 2)),
    Case(11, 14, "(float[2,M,N] x) => (float[?,?,?] y) { y = Softmax (x) }", 4, sizes=(0, 2)),
    Case(
        14,
        13,
        "(float[2,N] x) => (float[?,?,?] y) <int64[2] h = {1, 2}> "
        "{ n = Shape (x) o = Constant <value_ints = [1]> () m = Gather (n, o) s = Concat <axis = 0> (h, m) y = Reshape <allowzero = 1> (x, s) }",
        sizes=(0, 3),
    ),
    Case(14, 13, f"{CUBE} <int64[3] s = {{-1, 2, 2}}> {{ y = Reshape <allowzero = 1> (x, s) }}", 1),
    Case(15, 13, "(float[N,3,4] x) => (int64[?] y) { y = Shape <start = -2> (x) }", 2),
    *(
        Case(7, target, f"{IMAGE} {{ y = Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (x) }}", 1)
        for target in (9, 10, 13)
    ),
    Case(
        9,
        13,
        f'{IMAGE} <float[4] s = {{1, 1, 2, 1.5}}> {{ y = Upsample <mode = "linear"> (x, s) }}',
        1,
    ),
    *(
        Case(
            10,
            target,
            f'{IMAGE} <float[4] s = {{1, 1, {scales}}}> {{ y = Resize <mode = "{mode}"> (x, s) }}',
            nodes,
        )
        for target in (11, 19)
        for mode, scales, nodes in [
            ("nearest", "2, 1.7", 1),
            ("nearest", "0.6, 0.7", 1),
            ("nearest", "0.6, 1.7", 2),
            ("linear", "0.6, 1.7", 1),
        ]
    ),
    Case(
        10, 13, f"{IMAGE} <float[4] t = {{1, 1, 0.36, 2.89}}> {{ s = Sqrt (t) y = Resize (x, s) }}"
    ),
    Case(13, 7, f"{IMAGE} <float[4] s = {{1, 1, 2, 3}}> {{ y = Resize (x, , s) }}", 1),
    Case(
        13,
        10,
        f'{IMAGE} <float[4] s = {{1, 1, 0.6, 0.7}}> {{ y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "ceil"> (x, , s) }}',
        1,
    ),
    Case(
        13,
        10,
        '(float[1,1,4,6] x) => (float[?,?,?,?] y) <int64[4] s = {1, 1, 8, 9}> { y = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (x, , , s) }',
        1,
    ),
    Case(
        11,
        13,
        f'{IMAGE} <float[0] r = {{}}, float[4] s = {{1, 1, 1.7, 0.6}}> {{ y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor"> (x, r, s) }}',
        1,
    ),
    *both_ways(
        11,
        13,
        "(float[1,2,5,6] x) => (float[?,?,?,?] y) <float[0] e = {}, int64[4] s = {1, 2, 7, 4}> "
        "{ y = Resize (x, e, e, s) }",
        "(float[1,2,5,6] x) => (float[?,?,?,?] y) <int64[4] s = {1, 2, 7, 4}> "
        "{ y = Resize (x, , , s) }",
    ),
    Case(18, 13, f"{IMAGE} <float[2] s = {{2, 0.5}}> {{ y = Resize <axes = [3, 2]> (x, , s) }}", 1),
    Case(18, 11, f"{IMAGE} <int64[2] s = {{7, 4}}> {{ y = Resize <axes = [2, 3]> (x, , , s) }}"),
    Case(
        19,
        18,
        f'{IMAGE} <float[4] s = {{1, 1, 2, 3}}> {{ y = Resize <mode = "linear", coordinate_transformation_mode = "half_pixel_symmetric"> (x, , s) }}',
        1,
    ),
    *(
        Case(
            19,
            18,
            f'{IMAGE} <{given}> {{ y = Resize <mode = "linear", coordinate_transformation_mode = "half_pixel_symmetric", axes = [2, 3]> (x, , {inputs}) }}',
            1,
        )
        for given, inputs in [("int64[2] s = {7, 4}", ", s"), ("float[2] s = {2, 0.5}", "s")]
    ),
    *both_ways(
        10,
        16,
        f"{IMAGE} {ROI}> (x, r, i) }}",
        f'{IMAGE} {ROI}, coordinate_transformation_mode = "output_half_pixel"> (x, r, i) }}',
    ),
    *both_ways(
        16,
        20,
        f'{GRID} {{ y = GridSample <mode = "bicubic"> (x, g) }}',
        f'{GRID} {{ y = GridSample <mode = "linear"> (x, g) }}',
    ),
    *both_ways(
        17,
        20,
        "(float[N,4,3,1] x) => (float[?,?,?,?] y) { y = DFT (x) }",
        "(float[N,4,3,1] x) => (float[?,?,?,?] y) { y = DFT (x) }",
    ),
    *(
        Case(
            18,
            21,
            f"(float[{shape}] x) => (float[?,?,?] y) <float[2] s = {{1, 2}}, float[2] c = "
            f"{{3, 4}}> {{ b = Exp (c) y = GroupNormalization <num_groups = 2> (x, s, b) }}",
            sizes=(2, 6),
        )
        for shape in ("N,6,3", "2,N,3")
    ),
    Case(
        21,
        18,
        "(float[N,4,3] x) => (float[?,?,?] y) <float[4] s = {1, 2, 3, 4}> "
        "{ y = GroupNormalization <num_groups = 2> (x, s, s) }",
    ),
    *both_ways(
        7,
        15,
        f"{IMAGE} <{STATISTICS}> {{ y = BatchNormalization <spatial = 1> (x, s, b, m, v) }}",
        f"{IMAGE} <{STATISTICS}> {{ y = BatchNormalization <training_mode = 0> (x, s, b, m, v) }}",
    ),
    Case(
        7,
        9,
        "(float[N,2,2] x) => (float[?,?,?] y) <float[2,2] s = {1, 2, 3, 4}> "
        "{ y = BatchNormalization <spatial = 0> (x, s, s, s, s) }",
    ),
    *both_ways(
        9,
        14,
        f"{IMAGE} <{STATISTICS}> {{ y, p, q, r, t = BatchNormalization (x, s, b, m, v) }}",
        f"{IMAGE} <{STATISTICS}> "
        f"{{ y, p, q = BatchNormalization <training_mode = 1> (x, s, b, m, v) }}",
    ),
    *(
        Case(
            8,
            target,
            "(float[N,2] i, float[N,3,2] x) => (float[?,?] z, float[?,?,?] y) "
            f"{{ z, y = Scan <num_scan_inputs = 1, directions = [1], {SUM_STEP}> (, i, x) }}",
            4,
        )
        for target in (9, 21)
    ),
    Case(
        11,
        8,
        "(float[2] i, float[N,2] x) => (float[?] z, float[?,?] y) "
        f"{{ z, y = Scan <num_scan_inputs = 1, scan_input_axes = [-2], {SUM_STEP}> (i, x) }}",
    ),
    *both_ways(
        9,
        18,
        "(float[1,N] x) => (float[?,?] y) <int64[1,1] i = {0}, float[1,1] u = {7}> "
        "{ y = Scatter <axis = 1> (x, i, u) }",
        "(float[1,N] x) => (float[?,?] y) <int64[1,1] i = {0}, float[1,1] u = {7}> "
        "{ y = ScatterElements <axis = -1> (x, i, u) }",
    ),
    Case(
        7,
        8,
        "(float[N] x, float[N] z) => (float[N] y) { m = Mean (x, z) s = Sum (m, z) a = Max (s, z) y = Min (a, z) }",
        28,
    ),
    Case(8, 7, f"{MATRIX} <float[1] k = {{2}}> {{ m = Max (x, x) y = Sum (m, k, x) }}", 3),
    Case(
        10,
        7,
        f"{IMAGE} "
        f"{{ y, i = MaxPool <kernel_shape = [2, 2], dilations = [1, 1], storage_order = 1> (x) }}",
        1,
    ),
    Case(
        19, 7, f"{IMAGE} {{ y = AveragePool <kernel_shape = [2, 2], dilations = [1, 1]> (x) }}", 1
    ),
    Case(18, 11, f"{IMAGE} {{ y = LpPool <kernel_shape = [2, 2], dilations = [1, 1]> (x) }}", 1),
    Case(
        22,
        19,
        "(float[N,1,4] x) => (float[?,1,2] y) "
        "{ y = MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1> (x) }",
        1,
    ),
    Case(
        12,
        22,
        f"{IMAGE} {{ y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x) }}",
        1,
    ),
    Case(13, 7, f"{CUBE} {{ s = Constant <value_ints = [-1, 2, 2]> () y = Reshape (x, s) }}", 1),
    Case(12, 11, f"{MATRIX} {{ k = Constant <value_float = 2.0> () y = Mul (x, k) }}", 2),
    Case(
        13,
        10,
        '(float[N,8,2,2] x) => (float[?,?,?,?] y) { y = DepthToSpace <blocksize = 2, mode = "CRD"> (x) }',
        2,
    ),
    Case(11, 9, f"{MATRIX} {{ y = Gemm <transB = 1> (x, x) }}", 1),
    Case(12, 11, f"{MATRIX} <int64 e = {{2}}> {{ y = Pow (x, e) }}", 1),
    Case(
        13,
        10,
        "(int64[N,6] i) => (int64[?,?] y) "
        "{ x = Cast <to = 1> (i) y = ArgMax <axis = -1, select_last_index = 1> (x) }",
    ),
    Case(
        11,
        9,
        f"{CUBE} <int64[1] i = {{1}}> "
        f"{{ g = Gather <axis = -1> (x, i) f = Flatten <axis = -1> (g) y = Unsqueeze <axes = [0]> (f) }}",
        3,
    ),
    Case(
        11,
        9,
        "(int64[N,2] x) => (float[?,?,?] y) <int64 d = {3}, float[2] v = {0, 1}> "
        "{ y = OneHot <axis = -2> (x, d, v) }",
        1,
    ),
    Case(
        9,
        11,
        "(int64[N,2] x) => (float[?,?,?] y) <int64 d = {3}, float[2] v = {0, 1}> "
        "{ y = OneHot (x, d, v) }",
        1,
    ),
    *(
        Case(14, 11, f"{CUBE} <int64 k = {{1}}> {{ y = Trilu <upper = {upper}> (x, k) }}")
        for upper in (0, 1)
    ),
    Case(
        18,
        16,
        "(float[N] x) => (bool h, float[?] y) "
        "{ h = OptionalHasElement (x) y = OptionalGetElement (x) }",
        2,
    ),
    Case(9, 13, f"{IMAGE} {{ y = MeanVarianceNormalization (x) }}", 1),
    Case(
        21,
        10,
        f"{MATRIX} <float s = {{0.1}}, uint8 z = {{9}}> "
        f"{{ q = QuantizeLinear <axis = 0, saturate = 0> (x, s, z) y = DequantizeLinear <axis = 0> (q, s, z) }}",
        2,
    ),
    Case(
        21,
        13,
        "(float[N,6] x) => (int8[?,?] y) <float s = {0.1}> "
        "{ y = QuantizeLinear <output_dtype = 3> (x, s) }",
        1,
        engine="reference",
    ),
    Case(
        23,
        21,
        f"{MATRIX} <float s = {{0.1}}> "
        f"{{ q = QuantizeLinear <precision = 1> (x, s) y = DequantizeLinear <output_dtype = 1> (q, s) }}",
        2,
    ),
    *both_ways(
        18,
        24,
        "(float[N,6] x) => (double[?,?] y) { y = Cast <to = 11> (x) }",
        '(float[N,6] x) => (double[?,?] y) { y = Cast <to = 11, saturate = 1, round_mode = "up"> (x) }',
    ),
    Case(
        27,
        11,
        "(int64 x) => (int64[?] y) <int64 e = {5}, int64 d = {1}> "
        "{ y = Range <stash_type = 11> (x, e, d) }",
        1,
        engine="reference",
    ),
    Case(
        28,
        13,
        "(int64[N,6] x) => (int64[?,?] y) <int64 k = {-2}> { y = Mod (x, k) }",
        1,
        engine="reference",
    ),
    Case(
        28,
        13,
        '(float[N,2,4,4] x) => (float[?,?,?,?] y) { y = SpaceToDepth <blocksize = 2, mode = "CRD"> (x) }',
        engine="reference",
    ),
    Case(
        29, 13, f"{CUBE} <float[4,1] w = {{1, 2, 3, 4}}> {{ y = Gemm (x, w) }}", engine="reference"
    ),
    Case(
        29,
        17,
        "(int64 x) => (float[?] y) <int64 k = {5}> { n = Add (x, k) y = HammingWindow (n) }",
        engine="reference",
    ),
    Case(
        29,
        17,
        "(int64 x) => (float[?] y) <int64 k = {5}> { n = Add (x, k) "
        "y = HammingWindow <alpha = 0.54347825, beta = 0.45652175> (n) }",
        2,
        engine="reference",
    ),
    Case(
        29,
        13,
        "(float[N,4] x, float[4] c) => (float[?,?] y) "
        "{ w = Gemm <transA = 1> (x, x) y = Gemm <beta = 0.0> (x, w, c) }",
        2,
        engine="reference",
    ),
    Case(29, 13, f"{IMAGE} {{ y = MeanVarianceNormalization (x) }}", engine="reference"),
    *(
        Case(
            source,
            target,
            f"({HEADS}, {mask} m) => (float[?,?,?,?] y) {{ y = Attention (q, k, v, m) }}",
            engine="reference",
        )
        for source, target, mask in [
            (23, 24, "float[3,M]"),
            (24, 23, "float[3,2]"),
            (24, 23, "bool[3,1]"),
            (25, 24, "float[1,1]"),
        ]
    ),
    Case(
        16,
        13,
        "(float[N,M] i, float[3,N,M] x) => (float[?,?] z, float[?,?,?] y) { z, y = Scan <num_scan_inputs = 1, "
        "body = b (s, e) => (t, o) { n = Shape (s) a = Add (s, e) t = Reshape (a, n) o = Neg (t) }> (i, x) }",
    ),
    Case(
        20,
        13,
        f"{CUBE} <float[4] s = {{1, 2, 3, 4}}> {{ n = LayerNormalization (x, s) y = Gelu (n) }}",
    ),
]

# Source opset, target, graph, and a word of the reason.
INEXACT = [
    (
        19,
        18,
        f'{IMAGE} <float[4] s = {{1, 1, 1.3, 0.7}}> {{ y = Resize <coordinate_transformation_mode = "half_pixel_symmetric"> (x, , s) }}',
        "half_pixel_symmetric",
    ),
    (
        13,
        10,
        f'{IMAGE} <float[4] s = {{1, 1, 2, 2}}> {{ y = Resize <mode = "linear"> (x, , s) }}',
        "half_pixel",
    ),
    (
        18,
        13,
        f'{IMAGE} <float[4] s = {{1, 1, 0.5, 0.5}}> {{ y = Resize <mode = "linear", antialias = 1> (x, , s) }}',
        "antialias",
    ),
    (10, 9, f"{IMAGE} <float[4] s = {{1, 1, 0.5, 1}}> {{ y = Resize (x, s) }}", "shrink"),
    (
        18,
        17,
        "(float[N,3] x, int64[1] a) => (float[?,?] y) { y = ReduceMax (x, a) }",
        "not a constant",
    ),
    (
        18,
        17,
        "(float[N,3] x, int64[1] a = {1}) => (float[?,?] y) { y = ReduceMax (x, a) }",
        "not a constant",
    ),
    (14, 13, "(int8[N] x) => (int8[?] y) { y = Add (x, x) }", "int8"),
    (9, 13, "(int32[N] x) => (int32[?] y) { y = Erf (x) }", "int32"),
    (
        13,
        10,
        "(double[N] x) => (double[?] y) <int64[2] p = {1, 1}, double v = {0.1}> "
        "{ y = Pad (x, p, v) }",
        "rounded",
    ),
    (
        19,
        18,
        f'{MATRIX} <int64[4] p = {{0, 1, 0, 2}}> {{ y = Pad <mode = "wrap"> (x, p) }}',
        "wrap",
    ),
    (16, 15, f"{IMAGE} {ROI}> (x, r, i) }}", "half_pixel"),
    (10, 12, "(float[N] x) => (bool[?] m) { y, m = Dropout (x) }", "mask"),
    (13, 10, "(float[N] x, bool t) => (float[?] y) { y = Dropout (x, , t) }", "training_mode"),
    (
        10,
        9,
        f"{MATRIX} <int64[1] s = {{0}}, int64[1] e = {{2}}> {{ y = Slice (x, s, e, s, e) }}",
        "steps",
    ),
    (
        18,
        16,
        '(float[N] x) => (float[?] y) <int64[1] i = {0}, float[1] u = {7}> { y = ScatterElements <reduction = "max"> (x, i, u) }',
        "max",
    ),
    (
        29,
        18,
        '(float[N] x) => (float[?] y) <int64[1] i = {0}, float[1] u = {7}> { y = ScatterElements <reduction = "mean"> (x, i, u) }',
        "mean",
    ),
    (
        8,
        9,
        "(int64[N] n, float[N,2] i, float[N,3,2] x) => (float[?,?] z, float[?,?,?] y) "
        f"{{ z, y = Scan <num_scan_inputs = 1, {SUM_STEP}> (n, i, x) }}",
        "sequence_lens",
    ),
    (
        11,
        10,
        "(bool c) => (float[?] y) "
        "{ y = If (c) <then_branch = t () => (float[1] a) { a = Constant <value = float[1] {1}> () }, else_branch = e () => (float[2] b) { b = Constant <value = float[2] {1, 2}> () }> }",
        "shapes",
    ),
    (8, 7, f"{MATRIX} <float[1] k = {{2}}> {{ y = Max (x, k) }}", "broadcasting"),
    (
        19,
        22,
        "(float[N,1,4] x) => (float[?,1,3] y) "
        "{ y = MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1> (x) }",
        "padding",
    ),
    (11, 10, f"{MATRIX} <int64[1] k = {{2}}> {{ y, i = TopK <largest = 0> (x, k) }}", "largest"),
    (13, 29, f"{IMAGE} {{ y = MeanVarianceNormalization <axes: ints = []> (x) }}", "empty axes"),
    (23, 24, "(float[N] x) => (float8e4m3fnuz[?] y) { y = Cast <to = 18> (x) }", "infinities"),
    (28, 27, "(float[N] x) => (float[?] y) { y = Mod (x, x) }", "fmod"),
    (
        9,
        11,
        "(float[2] v) => (float[?,?] y) <int64[1] i = {-1}, int64 d = {3}> { y = OneHot (i, d, v) }",
        "negative",
    ),
    (16, 15, f"{GRID} {{ y = GridSample (x, g) }}", "came with opset 16"),
    (6, 13, f"{MATRIX} {{ y = Add <broadcast = 1> (x, x) }}", "covers opset 7"),
]
