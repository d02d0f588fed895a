"""What the export scripts share. They need torch and transformers, which onnxlink does not."""

import torch
from transformers import DynamicCache


class Wrapper(torch.nn.Module):
    """A subclass says in `forward` what to export of the model."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        self.eval()


def export(module, path, inputs, outputs):
    """`inputs` has an example and the free axes for each name, `outputs` the free axes."""
    torch.onnx.export(
        module,
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes={name: axes for name, (_, axes) in inputs.items()} | outputs,
        opset_version=17,
        dynamo=False,
    )


def cache_axes(stem, layers, length):
    """The names and the free axes of a key-value cache."""
    return {
        f"{stem}.{layer}.{role}": {0: "batch", 2: length}
        for layer in range(layers)
        for role in ("key", "value")
    }


def flattened(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def cache_of(tensors):
    cache = DynamicCache()
    for layer in range(len(tensors) // 2):
        cache.update(*tensors[2 * layer : 2 * layer + 2], layer)
    return cache
