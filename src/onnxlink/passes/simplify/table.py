"""The table of rules. Each node gets the first that applies, and what that writes comes back."""

from __future__ import annotations

from onnxlink.passes.simplify.rules import constants, idle, layers, layout, repeats
from onnxlink.passes.simplify.simplifier import Table

_BROADCASTING = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Pow Sub Where Xor"

# What `edit` does once sizes are fixed.
FOLDING: Table = [
    ("If", constants.known_branch),
    ("Constant", constants.constant_to_initializer),
    ("*", constants.known_integers),
]
# What `--merge-common` does.
MERGING: Table = [("*", repeats.equal_node)]
ALL: Table = [
    ("Concat Identity Max Mean Min Sum", idle.single_input),
    ("Expand Flatten Reshape Split Squeeze Tile Unsqueeze", idle.same_shape),
    ("ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", idle.same_shape),
    ("Slice", idle.whole_slice),
    ("Pad", idle.no_padding),
    ("Transpose", idle.same_order),
    ("Dropout", idle.inference_dropout),
    ("Cast CastLike", idle.same_type),
    *FOLDING,
    ("*", constants.constant_expression),
    ("*", repeats.equal_sizes),
    ("CastLike", idle.cast_like_a_known_type),
    ("Cast", idle.cast_after_widening),
    ("Add And Div Mul Or Pow Sub Xor", idle.neutral_operand),
    ("Abs Ceil Floor Relu Round Sign", idle.done_twice),
    ("BitwiseNot Neg Not", idle.undone),
    ("Where", idle.known_choice),
    ("Where", idle.negated_choice),
    (_BROADCASTING, idle.needless_expansion),
    ("*", repeats.sizes_of_a_shape),
    ("Gather Slice", repeats.part_of_a_shape),
    ("Reshape", layout.constant_target),
    ("Expand", layout.constant_expansion),
    ("Unsqueeze", layout.axis_put_back),
    ("Expand Flatten Reshape Squeeze Transpose Unsqueeze", layout.run_of_reshapes),
    ("Reshape", layout.reshape_of_a_reshape),
    ("Reshape", layout.transpose_between_reshapes),
    ("Transpose", layout.run_of_transposes),
    ("Slice", layout.run_of_slices),
    ("Concat", layout.run_of_concats),
    ("Concat", layout.joined_split),
    ("SequenceAt", layout.element_of_a_list),
    ("BatchNormalization", layers.normalization_into_layer),
    ("Add Div Mul Sub", layers.scale_or_bias_into_layer),
    ("Div Mul", layers.scale_into_product),
    ("Conv", layers.scale_into_next_conv),
    ("Conv", layers.padding_into_conv),
    ("Gemm MatMul", layers.transpose_into_gemm),
    *MERGING,
    ("*", repeats.note_sizes),
]
