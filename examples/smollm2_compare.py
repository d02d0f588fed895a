"""Link generate.toml around SmolLM2, and compare its tokens with transformers' `generate`.

smollm2_compare.py FOLDER   as smollm2_export.py writes it
"""

import subprocess
import sys
from pathlib import Path

from onnxruntime import InferenceSession
from smollm2_export import NAME, load
from transformers import AutoTokenizer

QUESTIONS = [
    "What is the capital of France?",
    "Hi",
    "Explain in a few sentences why the sky is blue during the day.",
    "What is 2 + 2?",
]


def main(folder):
    recipe, path = folder / "generate.toml", folder / "generate.onnx"
    text = Path(__file__).with_name("generate.toml").read_text()
    text = text.replace("models/llama_cached.onnx", "smollm2.onnx")
    recipe.write_text(text.replace("padding = {0}", "padding = {2}"))
    subprocess.run([sys.executable, "-m", "onnxlink", "link", recipe, "-o", path], check=True)

    tokenizer = AutoTokenizer.from_pretrained(NAME, padding_side="left")
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    feeds = {name: batch[name].numpy() for name in ("input_ids", "attention_mask")}
    [got] = InferenceSession(path).run(None, feeds)
    whole = load().generate(**batch, max_new_tokens=20, do_sample=False)
    wanted = whole[:, batch["input_ids"].shape[1] :]
    print(*map(repr, tokenizer.batch_decode(got)), sep="\n")
    if got.tolist() != wanted.tolist():
        sys.exit(f"The tokens differ. Linked:\n{got}\ntransformers:\n{wanted.numpy()}")
    print("The tokens match.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
