"""Link whisper.toml, and compare its tokens with transformers' `generate` on speech by espeak-ng.

whisper_compare.py FOLDER   as whisper_export.py writes it
"""

import shutil
import subprocess
import sys
import wave
from io import BytesIO
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from whisper_export import NAME

RATE = 16000
SPEECH = [
    ("en-us", "The weather is nice today, so we will walk to the station and take the train."),
    ("en-us", "Thank you very much."),
    ("de", "Guten Morgen. Das Haus ist wunderbar."),
]


def spoken(voice, text):
    command = ["espeak-ng", "--stdout", "-s", "140", "-v", voice, text]
    with wave.open(BytesIO(subprocess.check_output(command))) as audio:
        samples = np.frombuffer(audio.readframes(audio.getnframes()), "<i2") / 2**15
        positions = np.arange(0, len(samples), audio.getframerate() / RATE)
    return np.interp(positions, np.arange(len(samples)), samples).astype(np.float32)


def main(folder):
    recipe = shutil.copy(Path(__file__).with_name("whisper.toml"), folder)
    path = folder / "whisper.onnx"
    subprocess.run([sys.executable, "-m", "onnxlink", "link", recipe, "-o", path], check=True)

    clips = [spoken(voice, text) for voice, text in SPEECH]
    longest = max(map(len, clips))
    samples = np.stack([np.pad(clip, (0, longest - len(clip))) for clip in clips])
    [got] = InferenceSession(path).run(None, {"samples": samples})

    processor = WhisperProcessor.from_pretrained(NAME)
    features = processor(clips, sampling_rate=RATE, return_tensors="pt").input_features
    model = WhisperForConditionalGeneration.from_pretrained(NAME)
    # Only in this form does `generate` keep the tokens before and after the text.
    wanted = model.generate(features, return_dict_in_generate=True).sequences
    print(*processor.batch_decode(got), sep="\n")
    if got.tolist() != wanted.tolist():
        sys.exit(f"The tokens differ. Linked:\n{got}\ntransformers:\n{wanted.numpy()}")
    print("The tokens match.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
