"""Nodes of onnxruntime's own operators that use each attribute and each optional input."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnxlink.graph.runtime_operators import MICROSOFT, runtime_schema

_random = np.random.default_rng(0)
CASES = []


@dataclass(eq=False)
class Case:
    op_type: str
    fed: dict  # by the names of the schema
    stored: dict
    attributes: dict
    outputs: int
    tolerance: float  # a share of the largest value, or steps of an integer

    def __str__(self):
        return f"{self.op_type}-{CASES.index(self)}"

    @property
    def domain(self):
        return (
            ""
            if self.op_type in ("LayerNormalization", "SimplifiedLayerNormalization")
            else MICROSOFT
        )

    @property
    def schema(self):
        return runtime_schema(self.domain, self.op_type)

    def model(self, opset, *, is_free=False, inputs=None):
        """With `is_free`, only the ranks of the fed inputs are known, and their last sizes."""
        given = self.fed | self.stored
        names = [each.name if each.name in given else "" for each in self.schema.inputs]
        while not names[-1]:
            names.pop()
        names += [name for name in given if name[0] == "_"]  # of a variadic input
        outputs = [f"out{at}" for at in range(self.outputs)]
        node = helper.make_node(
            self.op_type, inputs or names, outputs, domain=self.domain, **self.attributes
        )
        ports = []
        for name, array in self.fed.items():
            shape = [
                None
                if is_free
                and (at < array.ndim - 1 or (array.dtype.itemsize > 1 and array.dtype.kind == "i"))
                else size
                for at, size in enumerate(array.shape)
            ]
            ports.append(
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), shape
                )
            )
        weights = [
            value if isinstance(value, TensorProto) else numpy_helper.from_array(value)
            for value in self.stored.values()
        ]
        graph = helper.make_graph(
            [node], "g", ports, map(helper.make_empty_tensor_value_info, outputs), weights
        )
        if self.op_type == "MultiHeadAttention":  # onnxruntime infers no type for its scores
            graph.output[-1].type.tensor_type.elem_type = TensorProto.FLOAT
        for tensor, name in zip(graph.initializer, self.stored, strict=True):
            tensor.name = name
        imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


def case(op_type, fed, stored=None, outputs=1, tolerance=2e-5, **attributes):
    CASES.append(Case(op_type, fed, stored or {}, attributes, outputs, tolerance))


def f(*shape, dtype=np.float32):
    return np.asarray(_random.standard_normal(shape), dtype)


def u8(*shape, high=256):
    return _random.integers(0, high, shape, np.uint8)


def s8(*shape):
    """Seven bits: without VNNI, onnxruntime's sums of larger products saturate."""
    return _random.integers(-63, 64, shape, np.int8)


def i32(values):
    return np.array(values, np.int32)


def scale(*shape):
    return np.asarray(_random.uniform(0.01, 0.03, shape), np.float32)


def four_bit(element, *shape):
    return helper.make_tensor(
        "", element, shape, u8((int(np.prod(shape)) + 1) // 2).tobytes(), raw=True
    )


def group_query(
    lengths,
    new,
    past,
    total,
    *,
    packed=False,
    more=None,
    dtype=np.float32,
    rotated=16,
    **attributes,
):
    """Four heads of size 16 share two of keys."""
    rows = len(lengths)
    fed = {"query": f(rows, new, 128 if packed else 64, dtype=dtype)}
    if not packed:
        fed |= {name: f(rows, new, 32, dtype=dtype) for name in ("key", "value")}
    if past is not None:
        fed |= {name: f(rows, 2, past, 16, dtype=dtype) for name in ("past_key", "past_value")}
    fed |= {"seqlens_k": i32(lengths) - 1, "total_sequence_length": i32(total), **(more or {})}
    angles = f(32, rotated // 2)
    stored = {"cos_cache": np.cos(angles).astype(dtype), "sin_cache": np.sin(angles).astype(dtype)}
    stored = stored if attributes.get("do_rotary") else {}
    tolerance = 2e-5 if dtype == np.float32 else 4e-3
    case(
        "GroupQueryAttention", fed, stored, 3, tolerance, num_heads=4, kv_num_heads=2, **attributes
    )


for steps in (
    ([5, 3], 5, 0, 5),
    ([5, 3], 5, 9, 5),
    ([8, 5], 1, 7, 8),
    ([6, 4], 1, 12, 6),
    ([7], 3, 4, 7),
    ([7], 3, 10, 7),
    ([1], 1, 0, 1),
):
    group_query(*steps, do_rotary=1)
    group_query(*steps, packed=True, local_window_size=2, softcap=3.0, scale=0.3)
    group_query(*steps, do_rotary=1, rotary_interleaved=1, smooth_softmax=1, local_window_size=3)
    group_query(*steps, more={"head_sink": f(4), "attention_bias": f(1, 4, steps[1], steps[3])})
    group_query(
        *steps,
        do_rotary=1,
        more={"position_ids": _random.integers(0, 20, (len(steps[0]), steps[1]))},
    )
for capacity in (3, 5):
    for lengths, new in (([2], 2), ([7, 7], 7), ([3, 9], 1), ([4, 6], 1), ([11], 4), ([5], 2)):
        group_query(
            lengths,
            new,
            capacity,
            max(lengths),
            do_rotary=1,
            local_window_size=3,
            sliding_window_cache=1,
        )
group_query([4, 2], 4, None, 4, causal=0)
group_query([6], 2, 4, 6, causal=0, smooth_softmax=0, more={"attention_bias": f(1, 1, 2, 6)})
group_query([6], 2, 4, 6, do_rotary=1, packed=True, dtype=np.float16)
group_query(
    [4],
    4,
    0,
    4,
    sliding_window_cache=0,
    qk_output=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
    qk_norm_epsilon=1e-6,
    kv_cache_bit_width=0,
)

MASKS = [
    i32([4, 2]),
    i32([[1, 1, 0, 1], [0, 0, 0, 0]]),
    i32(_random.integers(0, 2, (2, 4, 4))),
    i32([3, 0, 0, 4, 8, 0, 4, 8]),
]
for mask in MASKS:
    qkv = {"query": f(2, 4, 8), "key": f(2, 4, 8), "value": f(2, 4, 12), "key_padding_mask": mask}
    case("MultiHeadAttention", qkv, {"bias": f(28)}, num_heads=2, mask_filter_value=-3.0)
    case(
        "MultiHeadAttention",
        qkv | {"attention_bias": f(1, 2, 4, 4)},
        num_heads=2,
        unidirectional=1,
        scale=0.4,
        mask_filter_value=-5.0,
    )
for new, keys in ((1, 1), (3, 3), (2, 4), (1, 4)):
    qkv = {"query": f(2, new, 8), "key": f(2, keys, 8), "value": f(2, keys, 8)}
    case("MultiHeadAttention", qkv, num_heads=2, unidirectional=1)
    case(
        "MultiHeadAttention",
        qkv | {"past_key": f(2, 2, 3, 4), "past_value": f(2, 2, 3, 4)},
        outputs=3,
        num_heads=2,
        unidirectional=1,
    )
cross = {"query": f(2, 3, 8), "key": f(2, 2, 5, 4), "value": f(2, 2, 5, 4)}
case("MultiHeadAttention", cross, {"bias": f(24)}, num_heads=2)
case("MultiHeadAttention", cross, outputs=4, num_heads=2)
case(
    "MultiHeadAttention",
    {"query": f(2, 3, 8), "key": f(2, 3, 8), "value": f(2, 3, 8), "attention_bias": f(2, 1, 3, 3)},
    outputs=4,
    num_heads=2,
)

for mask in (*MASKS, i32([4, 3, 1, 2])):
    case(
        "Attention",
        {"input": f(2, 4, 6), "mask_index": mask},
        {"weights": f(6, 24) / 3, "bias": f(24)},
        num_heads=2,
        mask_filter_value=-4.0,
    )
projection = {"weights": f(6, 24) / 3, "bias": f(24)}
case(
    "Attention",
    {"input": f(2, 4, 6), "mask_index": i32([4, 1])},
    projection,
    num_heads=2,
    do_rotary=0,
    rotary_embedding_dim=0,
    past_present_share_buffer=0,
)
case(
    "Attention",
    {"input": f(2, 2, 6), "past": f(2, 2, 2, 3, 4), "mask_index": i32([[0, 1, 1, 1, 1]] * 2)},
    projection,
    2,
    num_heads=2,
    unidirectional=1,
)
case(
    "Attention",
    {"input": f(2, 3, 6), "attention_bias": f(1, 2, 3, 3)},
    projection,
    num_heads=2,
    qkv_hidden_sizes=[6, 6, 12],
    scale=0.2,
)
for weight, zero, scales in ((u8(6, 24), u8(), scale()), (s8(6, 24), s8(24), scale(24))):
    stored = {"weight": weight, "bias": f(24), "input_scale": scale() / 9, "weight_scale": scales}
    case(
        "QAttention",
        {"input": u8(2, 4, 6), "mask_index": i32([4, 2])},
        stored,
        num_heads=2,
        mask_filter_value=-2.0,
        do_rotary=0,
        past_present_share_buffer=0,
    )
    stored = stored | {"input_zero_point": u8(), "weight_zero_point": zero}
    case(
        "QAttention",
        {"input": u8(2, 2, 6), "past": f(2, 2, 2, 3, 4)},
        stored,
        2,
        num_heads=2,
        unidirectional=1,
        scale=0.3,
    )

for interleaved in (0, 1):
    for x, heads in (
        (f(2, 3, 16), {}),
        (f(2, 2, 3, 8), {}),
        (f(2, 3, 24), {"num_heads": 2, "rotary_embedding_dim": 8}),
    ):
        for ids in (_random.integers(0, 9, (2, 3)), np.array([4])):
            stored = {"cos_cache": f(9, 4), "sin_cache": f(9, 4)}
            case(
                "RotaryEmbedding",
                {"input": x, "position_ids": ids},
                stored,
                interleaved=interleaved,
                scale=1.0,
                is_packed_batching=0,
                **heads,
            )

for dtype, tolerance in ((np.float32, 1e-4), (np.float16, 4e-3)):
    x, vector = f(2, 3, 8, dtype=dtype), lambda dtype=dtype: f(8, dtype=dtype)
    case(
        "LayerNormalization",
        {"X": x},
        {"Scale": vector(), "B": vector()},
        3,
        tolerance,
        epsilon=0.1,
        stash_type=1,
    )
    case("LayerNormalization", {"X": x}, {"Scale": f(3, 8, dtype=dtype)}, 1, tolerance, axis=1)
    case(
        "SimplifiedLayerNormalization",
        {"X": x},
        {"scale": vector()},
        2,
        tolerance,
        epsilon=0.1,
        stash_type=1,
    )
    case(
        "SimplifiedLayerNormalization",
        {"X": x},
        {"scale": f(3, 8, dtype=dtype)},
        1,
        tolerance,
        axis=1,
    )
    for op_type in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        more = {"bias": vector()} | ({} if "Simplified" in op_type else {"beta": vector()})
        case(
            op_type,
            {"input": x, "skip": f(2, 3, 8, dtype=dtype)},
            {"gamma": vector(), **more},
            4,
            tolerance,
            epsilon=0.1,
        )
        case(op_type, {"input": x, "skip": f(3, 8, dtype=dtype)}, {"gamma": vector()}, 1, tolerance)

ids = {"input_ids": i32([[1, 4, 0], [2, 2, 3]])}
all_ids = ids | {"segment_ids": i32([[0, 1, 1], [0, 0, 1]]), "mask": i32([[1, 0, 1], [1, 2, 0]])}
tables = {"word_embedding": f(5, 8), "position_embedding": f(6, 8), "gamma": f(8), "beta": f(8)}
case("EmbedLayerNormalization", ids, tables, 2)
case("EmbedLayerNormalization", ids | {"position_ids": i32([[5, 0, 2]])}, tables, mask_index_type=0)
case(
    "EmbedLayerNormalization",
    all_ids | {"position_ids": i32([[5, 0, 2], [1, 1, 1]])},
    tables | {"segment_embedding": f(2, 8)},
    3,
    epsilon=0.1,
    mask_index_type=1,
)
for make in (u8, s8):
    tables = {
        "word_embedding_quant": make(5, 8),
        "position_embedding_quant": make(6, 8),
        "gamma_quant": make(8),
        "beta_quant": make(8),
    }
    for name in ("word_embedding", "position_embedding", "gamma", "beta"):
        tables |= {f"{name}_scale": scale(), f"{name}_zero_point": make()}
    case("QEmbedLayerNormalization", ids, tables, 2)
    segments = {
        "segment_embedding": make(2, 8),
        "segment_embedding_scale": scale(),
        "segment_embedding_zero_point": make(),
    }
    case("QEmbedLayerNormalization", all_ids, tables | segments, 2, epsilon=0.1)

case("Gelu", {"X": f(3, 8)})
case("FastGelu", {"X": f(3, 8)})
case("FastGelu", {"X": f(2, 3, 8)}, {"bias": f(8)})
case("BiasGelu", {"A": f(3, 8)}, {"B": f(8)})
case("QuickGelu", {"X": f(3, 8)})
case("QuickGelu", {"X": f(3, 8)}, alpha=1.0)
case("FusedMatMul", {"A": f(2, 4, 3), "B": f(5, 4)}, transA=1, transB=1, alpha=0.5)
case("FusedMatMul", {"A": f(4), "B": f(4, 5)}, transA=1)
case("FusedMatMul", {"A": f(3, 2, 6, 4), "B": f(4, 2, 6, 5)}, transBatchA=1, transBatchB=1)
case(
    "FusedMatMul",
    {"A": f(4, 2, 3), "B": f(5, 2, 4)},
    transBatchA=1,
    transBatchB=1,
    transA=1,
    transB=1,
)
for activation, parameters in {
    "Relu": [],
    "Tanh": [],
    "Sigmoid": [],
    "LeakyRelu": [0.2],
    "Clip": [-0.5, 1.0],
    "HardSigmoid": [0.3, 0.4],
}.items():
    more = {"activation_params": parameters} if parameters else {}
    case(
        "FusedConv",
        {"X": f(2, 4, 5, 5), "Z": f(2, 6, 3, 3)},
        {"W": f(6, 4, 3, 3) / 6, "B": f(6)},
        activation=activation,
        **more,
    )
case(
    "FusedConv",
    {"X": f(1, 4, 9)},
    {"W": f(6, 2, 2)},
    group=2,
    dilations=[2],
    strides=[2],
    pads=[1, 0],
    kernel_shape=[2],
)
case("FusedConv", {"X": f(1, 4, 9)}, {"W": f(6, 4, 2)}, auto_pad="SAME_LOWER", activation="Relu")
for activation in "Elu HardSigmoid LeakyRelu ParametricSoftplus Relu ScaledTanh Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu".split():
    case(
        "FusedGemm",
        {"A": f(3, 4)},
        {"B": f(4, 5), "C": f(5)},
        activation=activation,
        activation_alpha=0.3,
        activation_beta=0.6,
        activation_gamma=1.5,
    )
case(
    "FusedGemm",
    {"A": f(4, 3)},
    {"B": f(5, 4), "C": f(3, 1)},
    activation="Relu",
    transA=1,
    transB=1,
    alpha=0.5,
    beta=2.0,
)


def matmul_n_bits(x, bits, block, zeros=None, more=None, columns=5, **attributes):
    blocks = -(-x.shape[-1] // block)
    stored = {
        "B": u8(columns, blocks, block * bits // 8),
        "scales": scale(columns * blocks).astype(x.dtype),
        **(more or {}),
    }
    if zeros:
        stored["zero_points"] = (
            u8(columns, -(-blocks * bits // 8)) if zeros == "packed" else f(columns, blocks) + 8
        )
    tolerance = 2e-5 if x.dtype == np.float32 else 4e-3
    case(
        "MatMulNBits",
        {"A": x},
        stored,
        1,
        tolerance,
        K=x.shape[-1],
        N=columns,
        bits=bits,
        block_size=block,
        **attributes,
    )


for bits in (2, 4, 8):
    for zeros in (None, "packed"):
        matmul_n_bits(f(2, 3, 96), bits, 32, zeros, {"bias": f(5)})
        matmul_n_bits(f(3, 41), bits, 16, zeros, accuracy_level=1, weight_prepacked=0)
matmul_n_bits(f(2, 3, 128), 4, 32, "packed", columns=64)
matmul_n_bits(f(2, 3, 64), 4, 32, "floats")
matmul_n_bits(f(2, 3, 64), 4, 16, None, {"g_idx": i32(_random.permutation(64) // 16)})
matmul_n_bits(f(2, 3, 64, dtype=np.float16), 4, 32)

indices = {"indices": np.array([[0, 5, -1], [6, -7, 2]])}
for bits in (2, 4, 8):
    stored = {"data": u8(6, 48 * bits // 8), "scales": scale(6, 3)}
    case("GatherBlockQuantized", indices, stored, bits=bits, block_size=16)
    case(
        "GatherBlockQuantized",
        indices,
        stored | {"zero_points": u8(6, -(-3 * bits // 8))},
        bits=bits,
        block_size=16,
        gather_axis=0,
        quantize_axis=-1,
    )
for element in (TensorProto.INT4, TensorProto.UINT4):
    stored = {"data": four_bit(element, 6, 40), "scales": scale(6, 3)}
    case("GatherBlockQuantized", {"indices": i32(3)}, stored, block_size=16)
    case(
        "GatherBlockQuantized",
        indices,
        stored | {"zero_points": four_bit(element, 6, 3)},
        block_size=16,
    )
    case(
        "GatherBlockQuantized",
        indices,
        {"data": four_bit(element, 32, 6, 3), "scales": scale(2, 6, 3)},
        block_size=16,
        gather_axis=1,
        quantize_axis=0,
    )

for make in (u8, s8):
    case("DynamicQuantizeMatMul", {"A": f(2, 3, 8)}, {"B": make(8, 5), "b_scale": scale()})
    case(
        "DynamicQuantizeMatMul",
        {"A": f(3, 8)},
        {"B": make(8, 5), "b_scale": scale(5), "b_zero_point": make(5), "bias": f(5)},
    )
    case(
        "MatMulIntegerToFloat",
        {"A": make(2, 3, 8)},
        {"B": make(8, 5), "a_scale": scale(1), "b_scale": scale(1)},
    )
    case(
        "MatMulIntegerToFloat",
        {"A": u8(3, 8)},
        {
            "B": make(8, 5),
            "a_scale": scale(),
            "b_scale": scale(5),
            "a_zero_point": u8(),
            "b_zero_point": make(5),
            "bias": f(5),
        },
    )

    stored = {
        "a_scale": scale(),
        "a_zero_point": make(),
        "B": make(8, 5),
        "b_scale": scale(),
        "b_zero_point": make(),
    }
    case("QGemm", {"A": make(3, 8)}, stored)
    stored = stored | {
        "B": make(5, 8),
        "b_scale": scale(5),
        "b_zero_point": make(5),
        "C": i32([900, -300, 0, 7, 2000]),
    }
    case(
        "QGemm",
        {"A": make(8, 3)},
        stored | {"y_scale": scale() * 4, "y_zero_point": make()},
        1,
        1,
        alpha=0.5,
        transA=1,
        transB=1,
    )

    def lstm(
        directions, by_column=False, fed=None, more=None, tolerance=2e-5, make=make, **attributes
    ):
        shape = (directions, 16) if by_column else (directions,)
        stored = {"W": make(directions, 6, 16), "R": make(directions, 4, 16), **(more or {})}
        for name in "WR":
            zero = np.full(shape, 128, np.uint8) if make is u8 else np.zeros(shape, np.int8)
            stored |= {f"{name}_scale": scale(*shape) / 4, f"{name}_zero_point": zero}
        case(
            "DynamicQuantizeLSTM",
            {"X": f(5, 2, 6), **(fed or {})},
            stored,
            3,
            tolerance,
            hidden_size=4,
            **attributes,
        )

    lstm(1)
    lstm(1, True, direction="reverse")
    lstm(
        2,
        True,
        {"initial_h": f(2, 2, 4), "initial_c": f(2, 2, 4)},
        {"B": f(2, 32)},
        direction="bidirectional",
    )
    # These compute in floats, where the kernel rounds.
    lstm(1, False, {"sequence_lens": i32([5, 2])}, {"P": f(1, 12)}, 0.05, clip=0.5, input_forget=1)
    lstm(
        1,
        True,
        tolerance=0.05,
        activations=["HardSigmoid", "Tanh", "Softsign"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    )

    rescaled = {
        "X_scale": scale(),
        "X_zero_point": make(),
        "Y_scale": scale() / 2,
        "Y_zero_point": make(),
    }
    case("QLinearSigmoid", {"X": make(3, 40)}, rescaled, 1, 1)
    case("QLinearLeakyRelu", {"X": make(3, 40)}, rescaled, 1, 1, alpha=0.2)
    case(
        "QLinearAveragePool",
        {"X": make(1, 2, 7, 7)},
        rescaled,
        1,
        1,
        kernel_shape=[3, 2],
        strides=[2, 2],
        pads=[1, 0, 1, 0],
        count_include_pad=1,
    )
    case(
        "QLinearAveragePool",
        {"X": make(1, 7, 7, 2)},
        rescaled,
        1,
        1,
        kernel_shape=[2, 2],
        strides=[2, 2],
        ceil_mode=1,
        channels_last=1,
    )
    case(
        "QLinearAveragePool",
        {"X": make(1, 2, 7)},
        rescaled,
        1,
        1,
        kernel_shape=[3],
        auto_pad="SAME_UPPER",
    )
    for last in (0, 1):
        case(
            "QLinearGlobalAveragePool", {"X": make(2, 3, 4, 5)}, rescaled, 1, 1, channels_last=last
        )
    for opset in (11, 13):
        stored = rescaled | {
            "Y_scale": np.array(1 / 256, np.float32),
            "Y_zero_point": np.array(0 if make is u8 else -128, make().dtype),
        }
        case("QLinearSoftmax", {"X": make(2, 3, 4)}, stored, 1, 1, axis=1, opset=opset)
    for op_type in ("QLinearAdd", "QLinearMul"):
        scales = {f"{name}_scale": scale() for name in "ABC"}
        case(
            op_type,
            {"A": make(3, 1, 9), "B": make(4, 9)},
            scales | {f"{name}_zero_point": make() for name in "ABC"},
            1,
            1,
        )
    stored = {f"{name}_scale": scale() for name in "xyz"} | {
        f"{name}_zero_point": make() for name in "xyz"
    }
    case("QLinearWhere", {"condition": u8(3, 9) > 127, "X": make(3, 9), "Y": make(9)}, stored, 1, 1)
    stored = {
        "Y_scale": scale(),
        "Y_zero_point": make(),
        "_s": scale(),
        "_z": make(),
        "_b": make(2, 4),
        "_t": scale(),
        "_y": make(),
    }
    case("QLinearConcat", {"inputs": make(2, 3)}, stored, 1, 1, axis=-1)
    stored = {
        "x_scale": scale(),
        "x_zero_point": make(),
        "w": s8(4, 2, 3, 3),
        "w_scale": scale(4),
        "w_zero_point": np.zeros(4, np.int8),
        "y_scale": scale() * 9,
        "y_zero_point": make(),
    }
    case(
        "QLinearConv",
        {"x": make(1, 7, 7, 4)},
        stored | {"B": i32([9, -900, 0, 300])},
        1,
        1,
        channels_last=1,
        group=2,
        pads=[1, 0, 0, 1],
        strides=[2, 1],
        dilations=[1, 2],
        kernel_shape=[3, 3],
    )
    case("QLinearConv", {"x": make(1, 2, 7, 7)}, stored, 1, 1, auto_pad="SAME_UPPER")
    case(
        "DequantizeLinear",
        {"x": make(2, 3, 4)},
        {"x_scale": scale(4), "x_zero_point": make(4)},
        axis=-1,
    )
    case(
        "QuantizeLinear",
        {"x": f(2, 3, 4)},
        {"y_scale": scale(4), "y_zero_point": make(4)},
        1,
        0,
        axis=2,
    )
case("DequantizeLinear", {"x": i32([5, -70000])}, {"x_scale": scale()})
case("QuantizeLinear", {"x": f(2, 3)}, {"y_scale": scale()}, 1, 0)
case(
    "QuantizeLinear",
    {"x": f(2, 3)},
    {"y_scale": scale() / 99, "y_zero_point": np.array(30000, np.uint16)},
    1,
    0,
)
