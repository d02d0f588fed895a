"""The only code that knows nodes as bytes. It takes and gives protos, names and serialized graphs.

Touching a node from Python costs about what onnx's C++ spends on inlining it, so these routes let
protobuf do the loops. Each has a plain twin in the tests. Import from the package, not its modules.
"""

from onnxlink.fast.census import Census
from onnxlink.fast.columns import NodeTable, nodes_as_graph, nodes_mentioning
from onnxlink.fast.order import is_surely_sorted
from onnxlink.fast.sheets import Sheet
from onnxlink.fast.sizes import declared_sizes
from onnxlink.fast.splicing import Replacer, Splicer
from onnxlink.fast.stamps import Template

__all__ = [
    "Census",
    "NodeTable",
    "Replacer",
    "Sheet",
    "Splicer",
    "Template",
    "declared_sizes",
    "is_surely_sorted",
    "nodes_as_graph",
    "nodes_mentioning",
]
