"""Export SmolLM2-135M-Instruct for generate.toml: `smollm2_export.py FOLDER`."""

import sys
from pathlib import Path

import torch
from exporting import Wrapper, cache_axes, cache_of, export, flattened
from transformers import AutoModelForCausalLM

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Decoder(Wrapper):
    def forward(self, input_ids, attention_mask, position_ids, *past):
        result = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache_of(past),
            use_cache=True,
        )
        return result.logits, *flattened(result.past_key_values)


def load():
    """In float32: the checkpoint is bfloat16, which onnxruntime does not run on a CPU."""
    return AutoModelForCausalLM.from_pretrained(
        NAME, dtype=torch.float32, attn_implementation="eager"
    )


@torch.no_grad()
def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    model = load()
    config, text = model.config, {0: "batch", 1: "seq"}
    inputs = {
        "input_ids": (torch.tensor([[5, 77, 300]] * 2), text),
        "attention_mask": (
            torch.tensor([[1] * 7, [0] + [1] * 6]),
            {0: "batch", 1: "past_seq + seq"},
        ),
        "position_ids": (torch.tensor([[4, 5, 6], [3, 4, 5]]), text),
    }
    for name, axes in cache_axes("past_key_values", config.num_hidden_layers, "past_seq").items():
        inputs[name] = torch.zeros(2, config.num_key_value_heads, 4, config.head_dim), axes
    outputs = {"logits": text} | cache_axes("present", config.num_hidden_layers, "past_seq + seq")
    export(Decoder(model), folder / "smollm2.onnx", inputs, outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
