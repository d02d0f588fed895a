"""The only code that knows nodes as bytes. It takes and gives protos, names and serialized graphs.

Touching a node from Python costs about what onnx's C++ spends on inlining it, so these routes let
protobuf do the loops. Each has a plain twin in the tests. Import from the package, not its modules.
"""

from onnxlink.fast.columns import (
    NodeTable,
    may_use,
    nodes_as_graph,
    nodes_mentioning,
    nodes_of_each_kind,
)
from onnxlink.fast.dimensions import declared_sizes
from onnxlink.fast.flat_bodies import FlatBody, prefixed
from onnxlink.fast.name_scan import NameScan
from onnxlink.fast.order import is_surely_sorted
from onnxlink.fast.splicing import Replacer, Splicer
from onnxlink.fast.stamps import Template

__all__ = [
    "FlatBody",
    "NameScan",
    "NodeTable",
    "Replacer",
    "Splicer",
    "Template",
    "declared_sizes",
    "is_surely_sorted",
    "may_use",
    "nodes_as_graph",
    "nodes_mentioning",
    "nodes_of_each_kind",
    "prefixed",
]
