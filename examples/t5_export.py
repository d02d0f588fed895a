"""Export google-t5/t5-small as the three files that t5_generate.py links: `t5_export.py FOLDER`.

It needs torch and transformers, which onnxlink itself does not.
"""

import sys
from pathlib import Path

import torch
from exporting import Wrapper, export
from transformers import (
    AutoTokenizer,
    DynamicCache,
    EncoderDecoderCache,
    T5ForConditionalGeneration,
)

NAME = "google-t5/t5-small"
KINDS = [(side, role) for side in ("decoder", "encoder") for role in ("key", "value")]


class Encoder(Wrapper):
    def forward(self, input_ids, attention_mask):
        return self.model.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]


class Decoder(Wrapper):
    """The cache goes in and out as flat tensors. The encoder's part only comes out once."""

    def forward(self, input_ids, encoder_hidden_states, encoder_attention_mask, *past):
        own, cross = DynamicCache(), DynamicCache()
        for layer in range(len(past) // 4):
            own.update(*past[4 * layer : 4 * layer + 2], layer)
            cross.update(*past[4 * layer + 2 : 4 * layer + 4], layer)
        cache = EncoderDecoderCache(own, cross)
        logits = self.model(
            decoder_input_ids=input_ids,
            encoder_outputs=(encoder_hidden_states,),
            attention_mask=encoder_attention_mask,
            past_key_values=cache,
            use_cache=True,
        ).logits
        present = []
        for own_layer, cross_layer in zip(own.layers, cross.layers, strict=True):
            present += [own_layer.keys, own_layer.values]
            present += [] if past else [cross_layer.keys, cross_layer.values]
        # The last term keeps the states an input, although the cache has all that is needed.
        return logits + 0 * encoder_hidden_states[:, :1, :1], *present


@torch.no_grad()
def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    AutoTokenizer.from_pretrained(NAME).save_pretrained(folder)
    model = T5ForConditionalGeneration.from_pretrained(NAME, attn_implementation="eager")
    encoder, decoder = Encoder(model), Decoder(model)
    ids, mask = torch.tensor([[5, 77, 300, 12, 9]] * 2), torch.tensor([[1] * 5, [1] * 4 + [0]])
    text, source = {0: "batch", 1: "seq"}, {0: "batch", 1: "enc_seq"}
    inputs = {"input_ids": (ids, text), "attention_mask": (mask, text)}
    export(encoder, folder / "t5_encoder.onnx", inputs, {"last_hidden_state": text})

    def cache_axes(stem, length, sides):
        return {
            f"{stem}.{layer}.{side}.{role}": {
                0: "batch",
                2: length if side == "decoder" else "enc_seq",
            }
            for layer in range(model.config.num_decoder_layers)
            for side, role in KINDS
            if side in sides
        }

    states, both = encoder(ids, mask), ("decoder", "encoder")
    inputs = {
        "input_ids": (ids[:, :3], text),
        "encoder_hidden_states": (states, source),
        "encoder_attention_mask": (mask, source),
    }
    outputs = {"logits": text} | cache_axes("present", "seq", both)
    export(decoder, folder / "t5_decoder.onnx", inputs, outputs)

    past = zip(
        decoder(ids[:, :3], states, mask)[1:],
        cache_axes("past_key_values", "past_seq", both).items(),
        strict=True,
    )
    inputs |= {name: (example, axes) for example, (name, axes) in past}
    inputs["input_ids"] = ids[:, :2], text
    outputs = {"logits": text} | cache_axes("present", "past_seq + seq", ("decoder",))
    export(decoder, folder / "t5_decoder_with_past.onnx", inputs, outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
