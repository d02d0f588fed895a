"""The workload of outlining. `outlining.py [SCALE]...` prints its CPU time."""

import sys
import time

import numpy as np
import workloads
from onnx import helper, numpy_helper

import onnxlink

LAYERS, NODES_IN_A_LAYER = 100, 100


def scoped_layers(scale):
    """10,000 nodes in equal layers, named as TorchScript does, each with a weight."""
    nodes, weights, last = [], [], "x"
    for layer in range(int(LAYERS * scale)):
        folder = f"/net/layers.{layer}/"
        op_types = ["MatMul", "Unsqueeze", "Squeeze", *workloads.arithmetic(NODES_IN_A_LAYER - 4)]
        first, last = last, f"{folder}out"
        own = workloads.in_a_row(op_types, first, last, stem=f"{folder}t")
        for node, operand in zip(own, ("w", "axes", "axes"), strict=False):
            node.input.append(folder + operand)
        nodes += [helper.make_node("Constant", [], [f"{folder}axes"], value_ints=[0]), *own]
        weights.append(numpy_helper.from_array(np.full((8, 8), layer, np.float32), f"{folder}w"))
    return workloads.model_of(nodes, "x", last, initializer=weights)


def outline(scale):
    """The job, as `jobs.py` takes it."""
    model = scoped_layers(scale)
    return lambda: onnxlink.outline(model).to_proto()


if __name__ == "__main__":
    for scale in map(float, sys.argv[1:] or ["1", "10"]):
        work = outline(scale)
        start = time.process_time()
        result = work()
        seconds = time.process_time() - start
        nodes = len(result.graph.node) * len(result.functions[0].node)
        print(f"{nodes:,} nodes to {len(result.functions)} function: {seconds:.3g} s of CPU")
