"""Graphs for every operator that has a schema body, written as in `step_cases`."""

from dataclasses import dataclass

FLOATS = ("float", "double", "float16")
NARROW = ("float", "float16")
UNARY = "({T}[N,8] x) => ({T}[?,?] y)"
CUBE = "({T}[N,3,8] x) => ({T}[?,?,?] y)"
IMAGE = "({T}[N,4,2,4] x) => ({T}[?,?,?,?] y)"
HEADS = "{T}[N,4,3,4] q, {T}[N,2,5,4] k, {T}[N,2,5,6] v"
PACKED = "{T}[N,3,16] q, {T}[N,5,8] k, {T}[N,5,12] v"
PAST = "{T}[N,2,2,4] pk, {T}[N,2,2,6] pv"
Y3, Y4 = "{T}[?,?,?] y", "{T}[?,?,?,?] y"

# Hard values for which an operator has no one right answer, and onnxruntime's kernel gives noise.
_INFINITIES = ("infinity", "minus infinity", "all minus infinity")
UNDEFINED = {
    # The kernel takes no empty batch, and an infinite key gives a softmax of inf / inf.
    "Attention": ["N=0", *(f"k: {kind}" for kind in _INFINITIES)],
    "LogSoftmax": ["x: infinity"],
    "DynamicQuantizeLinear": [f"x: {kind}" for kind in (*_INFINITIES, "NaN")],  # no finite scale
    "MaxPool": ["x: NaN"],
    # The variance overflows.
    **{f"{kind}Normalization": ["x: huge"] for kind in ("Layer", "Group", "MeanVariance")},
}

# Operators of which some cases have no form at opset 11.
NOT_AT_11 = {"CenterCropPad", "Relu", "SequenceMap"}


@dataclass
class Case:
    op_type: str
    opset: int
    ports: str
    call: str  # the attributes and inputs
    outputs: str = "y"
    types: tuple = FLOATS
    given: tuple = ()  # values for inputs that cannot be random
    sizes: tuple = (0, 1, 3)

    @property
    def name(self):
        return self.op_type.rpartition(".")[2]

    @property
    def text(self):
        return f"{self.ports} {{ {self.outputs} = {self.op_type} {self.call} }}"

    def __str__(self):
        return f"{self.op_type}-{self.opset}-{self.call[:50]}"


ELEMENTWISE = [
    Case(op_type, opset, UNARY, f"{attributes} (x)")
    for op_type, opset, attributes in [
        ("Celu", 28, "<alpha = -2.0>"),
        ("Elu", 18, "<alpha = 0.3>"),
        ("Elu", 22, ""),
        ("Gelu", 20, ""),
        ("Gelu", 20, '<approximate = "tanh">'),
        ("HardSigmoid", 18, "<alpha = 0.3, beta = 0.1>"),
        ("HardSwish", 14, ""),
        ("HardSwish", 22, ""),
        ("LeakyRelu", 16, "<alpha = 0.3>"),
        ("Mish", 18, ""),
        ("Mish", 22, ""),
        ("Relu", 14, ""),
        ("Selu", 18, ""),
        ("Selu", 22, "<alpha = 0.3, gamma = 2.0>"),
        ("Shrink", 18, "<lambd = 0.7, bias = 0.3>"),
        ("Softplus", 18, ""),
        ("Softsign", 18, ""),
        ("Swish", 24, "<alpha = 0.7>"),
        ("ThresholdedRelu", 18, "<alpha = 33.3>"),
        ("Softmax", 13, ""),
        ("Softmax", 18, "<axis = 0>"),
        ("LogSoftmax", 13, ""),
        ("LogSoftmax", 18, "<axis = 0>"),
        ("LogCumSumExp", 29, "<axis = 1>"),
        ("LogCumSumExp", 29, ""),
    ]
]

ELEMENTWISE.append(Case("Celu", 12, UNARY, "<alpha = 2.0> (x)", types=("float",)))

INTEGERS = {"x": [[-(2**30), -3, -1, 0, 1, 2, 2**24 + 1, 2**30]]}
BOUNDS = ({"a": 2, "b": 1}, {"a": -1, "b": 1})

BINARY = [
    *(
        Case(op_type, 16, f"({{T}}[N,1,8] x, {{T}}[{other}] b) => (bool[?,?,?] y)", "(x, b)")
        for op_type in ("GreaterOrEqual", "LessOrEqual")
        for other in ("3,1", "N,1,8")
    ),
    *(
        Case("PRelu", 16, f"({{T}}[N,3,8] x, {{T}}[{slope}] s) => ({Y3})", "(x, s)")
        for slope in ("3,1", "8", "N,3,8")
    ),
    *(
        Case(op_type, opset, "({T}[N,8] a, {T}[N,8] b) => ({T}[?,?] y)", f"{attributes} (a, b)")
        for op_type, opset, attributes in [
            ("SwiGLU", 28, ""),
            ("GeGLU", 29, ""),
            ("GeGLU", 29, '<approximate = "tanh">'),
        ]
    ),
    Case("CastLike", 15, "(float[N,8] x, {T}[1] t) => ({T}[?,?] y)", "(x, t)"),
    Case("CastLike", 25, "({T}[N,8] x, bool[1] t) => (bool[?,?] y)", "(x, t)"),
    *(
        Case("Clip", 13, "({T}[N,8] x, {T} a, {T} b) => ({T}[?,?] y)", call)
        for call in ("(x, a, b)", "(x, a)", "(x, , b)", "(x)")
    ),
    Case(
        "Clip",
        13,
        "({T}[1,8] x, {T} a, {T} b) => ({T}[?,?] y)",
        "(x, a, b)",
        types=("int32", "int64"),
        given=tuple(INTEGERS | bounds for bounds in BOUNDS),
    ),
    *(
        Case(op_type, 18, "({T}[1,8] x) => ({T}[?,?] y)", call, types=("int32",), given=(INTEGERS,))
        for op_type, call in [("Relu", "(x)"), ("Shrink", "<lambd = 1.5, bias = 1.5> (x)")]
    ),
]

REDUCTIONS = [
    case
    for kind in ("L1", "L2", "LogSum", "LogSumExp", "SumSquare")
    for case in [
        Case(f"Reduce{kind}", 18, f"{CUBE} <int64[1] a = {{-1}}>", "(x, a)"),
        Case(f"Reduce{kind}", 18, f"{CUBE} <int64[2] a = {{0, 1}}>", "(x, a)"),
        Case(f"Reduce{kind}", 28, "({T}[N,8] x) => ({T} y)", "<keepdims = 0> (x)"),
        Case(f"Reduce{kind}", 18, CUBE, "<noop_with_empty_axes = 1> (x)"),
        Case(
            f"Reduce{kind}",
            18,
            "({T}[2,2] x) => ({T}[?,?] y) <int64[1] a = {1}>",
            "(x, a)",
            types=("int32", "int64"),
            given=({"x": [[3, 4], [1000, 999]]},),
        ),
    ]
]

NORMALIZATIONS = [
    *(
        Case(op_type, opset, f"({{T}}[{x}] x, {{T}}[{scale}] s) => ({Y3})", f"{axis} (x, s{bias})")
        for op_type, opset, bias in [
            ("LayerNormalization", 17, ", s"),
            ("RMSNormalization", 23, ""),
        ]
        for x, scale, axis in [
            ("N,3,8", "8", ""),
            ("2,N,8", "2,1,8", ""),
            ("N,3,8", "3,1", ""),
            ("N,3,8", "3,8", "<axis = 1, epsilon = 0.1>"),
            ("2,3,N", "1", "<axis = 0>"),
        ]
    ),
    Case(
        "LayerNormalization",
        17,
        f"({{T}}[N,3,8] x, {{T}}[8] s) => ({Y3}, float[?,?,?] m, float[?,?,?] i)",
        "(x, s)",
        "y, m, i",
    ),
    *(
        Case(
            "GroupNormalization",
            opset,
            f"({{T}}[{x}] x, {{T}}[{scales}] s, {{T}}[{scales}] b) => ({Y3})",
            "<num_groups = 2> (x, s, b)",
        )
        for opset, scales, x in [(18, 2, "N,4,8"), (21, 4, "N,4,8"), (21, 4, "2,4,N")]
    ),
    Case("MeanVarianceNormalization", 9, IMAGE, "(x)", types=("float",)),
    Case("MeanVarianceNormalization", 13, IMAGE, "<axes = [1, 3]> (x)", types=("float",)),
    Case("MeanVarianceNormalization", 29, IMAGE, "<epsilon = 0.5> (x)"),
]

RANGES = [(0, 5, 2), (5, 0, -2), (3, 3, 1), (0, 5, -1), (0, 2**24 + 1, 2**23)]

GENERATORS = [
    *(
        Case(
            "Range",
            opset,
            "({T} a, {T} b, {T} c) => ({T}[?] y)",
            "(a, b, c)",
            types=types,
            given=tuple(dict(zip("abc", values, strict=True)) for values in [*RANGES, *more]),
            sizes=(1,),
        )
        for opset in (11, 27)
        for types, more in [
            (("float", "double"), [(0, 1, 0.1), (1, 1.3, 0.1), (3000, 3001, 0.125)]),
            (("int32",), [(-(2**31), 2**31 - 1, 2**30)]),
            (("int64",), [(2**60, 2**60 + 2**12, 2**10), (-(2**62), 2**62, 2**61)]),
        ]
    ),
    *(
        Case(
            f"{kind}Window",
            opset,
            "(int64 n) => ({T}[?] y)",
            f"<periodic = {periodic}, output_datatype = {{code}}> (n)",
            types=("float", "double"),
            given=tuple({"n": n} for n in (0, 1, 2, 7, 4000)),
            sizes=(1,),
        )
        for kind, opset in [("Hann", 17), ("Hamming", 17), ("Hamming", 29), ("Blackman", 17)]
        for periodic in (0, 1)
    ),
    *(
        Case(
            "AffineGrid",
            20,
            f"({{T}}[{batch},{rank},{rank + 1}] t, int64[{rank + 2}] s)"
            f" => ({{T}}[?,?,?{',?' * (rank - 1)}] y)",
            f"<align_corners = {aligned}> (t, s)",
            types=("float", "double"),
            given=tuple({"s": [batch, 1, *sizes[-rank:]]} for sizes in ([2, 1, 3], [2, 3, 4])),
            sizes=(1,),
        )
        for batch, rank, aligned in [(1, 2, 0), (2, 2, 1), (1, 3, 1), (2, 3, 0)]
    ),
]

COUNTS = "<q_num_heads = 4, kv_num_heads = 2"
ATTENTION = [
    Case("Attention", 23, f"({HEADS}) => ({Y4})", "(q, k, v)"),
    Case("Attention", 23, f"({PACKED}) => ({Y3})", f"{COUNTS}, is_causal = 1> (q, k, v)"),
    *(
        Case("Attention", 23, f"({HEADS}, {mask} m) => ({Y4})", f"{attributes} (q, k, v, m)")
        for mask, attributes in [
            ("{T}[3,5]", "<softcap = 2.0>"),
            ("{T}[N,1,3,5]", "<scale = 0.1, is_causal = 1>"),
            ("bool[N,4,3,5]", "<is_causal = 1>"),
            ("bool[1,1,3,5]", ""),
        ]
    ),
    *(
        Case(
            "Attention",
            24,
            f"({HEADS}, {{T}}[3,7] m, {PAST}) => ({Y4}, {Y4}k, {Y4}v, {Y4}s)",
            f"<qk_matmul_output_mode = {mode}, is_causal = 1, softcap = 2.0> (q, k, v, m, pk, pv)",
            "y, yk, yv, ys",
            types=("float",),
        )
        for mode in range(4)
    ),
    *(
        Case(
            "Attention",
            24,
            f"({HEADS}, int64[N] n) => ({Y4})",
            f"<is_causal = {is_causal}> (q, k, v, , , , n)",
            given=({"n": [0, 2, 5]},),
            sizes=(3,),
        )
        for is_causal in (0, 1)
    ),
    Case(
        "Attention",
        25,
        f"({HEADS}) => ({Y4})",
        "<left_window_size = 1, right_window_size = 2> (q, k, v)",
    ),
    Case(
        "Attention",
        23,
        f"({{T}}[2,M,N,K] q, {{T}}[2,K,3,K] k, {{T}}[2,K,3,M] v) => ({Y4})",
        "<is_causal = 1> (q, k, v)",
    ),
    *(
        Case(
            "RotaryEmbedding",
            23,
            f"({{T}}[{x}] x, {{T}}[{cache}] c, {{T}}[{cache}] s, int64[N,3] p) => ({y})",
            call,
            types=NARROW,
        )
        for x, cache, y, call in [
            ("N,2,3,8", "5,4", Y4, "(x, c, s, p)"),
            ("N,2,3,8", "N,3,4", Y4, "<interleaved = 1> (x, c, s)"),
            ("N,3,16", "5,2", Y3, "<num_heads = 2, rotary_embedding_dim = 4> (x, c, s, p)"),
            ("N,3,16", "5,4", Y3, "<num_heads = 2, interleaved = 1> (x, c, s, p)"),
        ]
    ),
    Case("ai.onnx.preview.FlexAttention", 26, f"({HEADS}) => ({Y4})", "(q, k, v)"),
    *(
        Case(
            "LinearAttention",
            opset,
            f"({{T}}[{x},8] q, {{T}}[{x},4] k, {{T}}[{x},4] v, {{T}}[{x},2] d) => ({Y3}, {Y4}s)",
            f'{COUNTS}, update_rule = "{rule}"> (q, k, v{more})',
            "y, ys",
            types=NARROW,
        )
        for opset, x, rule, more in [(27, "N,3", "linear", ""), (29, "2,N", "gated", ", , d")]
    ),
]

LOSSES = [
    Case(
        op_type,
        opset,
        f"({{T}}[N,3,4] x, int64[N,4] t, {{T}}[3] w) => ({{T}}{shape} y)",
        call,
    )
    for op_type, opset in [("NegativeLogLikelihoodLoss", 13), ("SoftmaxCrossEntropyLoss", 13)]
    for shape, call in [
        ("", "(x, t)"),
        ("", "<ignore_index = 1> (x, t, w)"),
        ("", '<reduction = "sum", ignore_index = 0> (x, t)'),
        ("[?,?]", '<reduction = "none"> (x, t, w)'),
    ]
]

MAP_BODY = "b (float[?,8] e) => (float[?,8] o) { o = Neg(e) }"

OTHERS = [
    Case("Bernoulli", 15, "({T}[4] x) => ({T}[?] y)", "(x)", given=({"x": [0, 1, 1, 0]},)),
    *(
        Case(
            "CenterCropPad",
            18,
            f"({{T}}[N,5,4] x, int64[2] s) => ({Y3})",
            f"<axes = {axes}> (x, s)",
            given=({"s": [2, 7]}, {"s": [8, 1]}),
        )
        for axes in ([1, 2], [-1, 0])
    ),
    *(
        Case(op_type, 28, IMAGE, f'<blocksize = 2, mode = "{mode}"> (x)')
        for op_type in ("DepthToSpace", "SpaceToDepth")
        for mode in ("DCR", "CRD")
    ),
    Case(
        "DynamicQuantizeLinear",
        11,
        "(float[N,8] x) => (uint8[?,?] y, float s, uint8 z)",
        "(x)",
        "y, s, z",
        types=("float",),
    ),
    *(
        Case("Gemm", 29, f"({{T}}[N,3,4] a, {{T}}[5,4] b, {{T}}[{c}] c) => ({Y3})", call)
        for c, call in [
            ("5", "<transB = 1, alpha = 0.5, beta = 2.0> (a, b, c)"),
            ("1", "<transB = 1, beta = 0.0> (a, b, c)"),
        ]
    ),
    *(
        Case(
            "GroupedMatMul",
            29,
            f"({{T}}[N,4] x, {{T}}[3,4,4] w, int64[N,2] i, {{T}}[3,4] b) => ({Y3})",
            call,
        )
        for call in ("(x, w, i)", "<transB = 1> (x, w, i, b)")
    ),
    *(
        Case(
            "CausalConvWithState",
            opset,
            f"({{T}}[{x}] x, {{T}}[2,1,3] w, {{T}}[2] b) => ({Y3}, {Y3}s)",
            call,
            "y, ys",
            types=NARROW,
        )
        for opset, x, call in [
            (27, "N,2,4", '<activation = "silu"> (x, w, b)'),
            (29, "2,2,N", "<dilation = 2> (x, w)"),
        ]
    ),
    *(
        Case(op_type, 29, f"({inputs}) => (uint8[?,?] y){count}", call, types=("uint8",))
        for op_type, inputs, count, call in [
            ("Pack", "uint8[N,5] x", "", "<bits = 3> (x)"),
            ("Pack", "uint8[2,N] x", "", "<radix = 3, group_size = 5> (x)"),
            ("Unpack", "uint8[N,2] x", " <int64 n = {5}>", "<bits = 3> (x, n)"),
        ]
    ),
    Case(
        "SequenceMap",
        17,
        "(float[N,8] x) => (float[?,?] y)",
        f"<body = {MAP_BODY}> (s) y = ConcatFromSequence <axis = 0> (m)",
        "s = SequenceConstruct(x, x) m",
        types=("float",),
    ),
]

CASES = (
    ELEMENTWISE + BINARY + REDUCTIONS + NORMALIZATIONS + GENERATORS + ATTENTION + LOSSES + OTHERS
)
