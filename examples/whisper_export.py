"""Export openai/whisper-tiny as the files that whisper.toml links: `whisper_export.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import torch
from exporting import Wrapper, cache_axes, cache_of, export, flattened
from torch.nn import functional
from transformers import (
    EncoderDecoderCache,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)

NAME = "openai/whisper-tiny"


class LogMel(Wrapper):
    """The feature extractor in torch. Like it, this pads or cuts the audio to 30 seconds."""

    def forward(self, samples):
        size, hop, length = self.model.n_fft, self.model.hop_length, self.model.n_samples
        padded = functional.pad(samples, (0, length))[:, :length]
        mirrored = functional.pad(padded[:, None], (size // 2, size // 2), "reflect")
        # torch.stft exports an STFT node that onnx's checker rejects, so this is a convolution.
        waves = np.fft.rfft(np.diag(np.hanning(size + 1)[:-1]), axis=0)
        kernel = torch.tensor(np.concatenate([waves.real, waves.imag])[:, None]).float()
        squares = functional.conv1d(mirrored, kernel, stride=hop)[:, :, :-1].square()
        power = squares.reshape(-1, 2, len(waves), length // hop).sum(1)
        logs = (torch.tensor(self.model.mel_filters.T).float() @ power).clamp(min=1e-10).log10()
        return (torch.maximum(logs, logs.amax((1, 2), keepdim=True) - 8) + 4) / 4


class Encoder(Wrapper):
    """Gives the keys and values of the cross-attention, so that one decoder serves every step."""

    def forward(self, input_features):
        states = self.model.model.encoder(input_features)[0]
        config = self.model.config
        heads = config.decoder_attention_heads
        shape = -1, config.max_source_positions, heads, config.d_model // heads
        return [
            project(states).reshape(shape).transpose(1, 2)
            for layer in self.model.model.decoder.layers
            for project in (layer.encoder_attn.k_proj, layer.encoder_attn.v_proj)
        ]


class Decoder(Wrapper):
    def forward(self, input_ids, *tensors):
        own, cross = cache_of(tensors[: len(tensors) // 2]), cache_of(tensors[len(tensors) // 2 :])
        logits = self.model(
            decoder_input_ids=input_ids,
            encoder_outputs=(torch.zeros(1, 1, 1),),  # not read, since the cache is full
            past_key_values=EncoderDecoderCache(own, cross),
            use_cache=True,
        ).logits
        return logits, *flattened(own)


@torch.no_grad()
def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    model = WhisperForConditionalGeneration.from_pretrained(NAME, attn_implementation="eager")
    log_mel, encoder = LogMel(WhisperFeatureExtractor.from_pretrained(NAME)), Encoder(model)
    samples, batch, text = torch.zeros(2, 16000), {0: "batch"}, {0: "batch", 1: "seq"}
    inputs = {"samples": (samples, {0: "batch", 1: "samples"})}
    export(log_mel, folder / "whisper_log_mel.onnx", inputs, {"input_features": batch})

    layers, features = model.config.decoder_layers, log_mel(samples)
    cross = cache_axes("cross", layers, "frames")
    export(encoder, folder / "whisper_encoder.onnx", {"input_features": (features, batch)}, cross)

    examples = encoder(features)
    inputs = {"input_ids": (torch.tensor([[5, 77, 300]] * 2), text)}
    for name, axes in cache_axes("past_key_values", layers, "past_seq").items():
        inputs[name] = examples[0][:, :, :4].clone(), axes
    inputs |= dict(zip(cross, zip(examples, cross.values(), strict=True), strict=True))
    outputs = {"logits": text} | cache_axes("present", layers, "past_seq + seq")
    export(Decoder(model), folder / "whisper_decoder.onnx", inputs, outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
