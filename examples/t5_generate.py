"""Link T5's encoder, its two decoders and greedy decoding into one file.

t5_generate.py                 the small bundled models, with random weights
t5_generate.py FOLDER [TEXT]   real ones, as t5_export.py writes them
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession

import onnxlink

PARTS = ("t5_encoder.onnx", "t5_decoder.onnx", "t5_decoder_with_past.onnx")
START_TOKEN, END_TOKEN = 0, 1

# The likeliest token. A text that has ended is padded while the others in its batch go on.
PICK = onnxlink.parse(f"""
(logits, bool[batch, 1] ended, int64[batch, length] so_far, int64 end_token)
    => (next_ids, done, tokens) <int64 last = {{-1}}, int64 padding = {{{START_TOKEN}}}> {{
  scores = Gather <axis = 1> (logits, last)  best = ArgMax <axis = 1> (scores)
  next_ids = Where(ended, padding, best)  is_end = Equal(next_ids, end_token)
  done = Or(ended, is_end)  tokens = Concat <axis = 1> (so_far, next_ids)
}}""")

# The first token takes one of the steps, and leaves none if it ends every text.
FIRST = onnxlink.parse("""
(logits, int64 end_token, int64 max_tokens) => (ids, ended, steps)
    <int64 last = {-1}, int64 one = {1}> {
  scores = Gather <axis = 1> (logits, last)  ids = ArgMax <axis = 1> (scores)
  ended = Equal(ids, end_token)  open = Not(ended)
  counts = Cast <to = 7> (open)  any_open = ReduceMax <keepdims = 0> (counts)
  rest = Sub(max_tokens, one)  steps = Mul(rest, any_open)
}""")


def link(folder):
    """A model from input_ids, attention_mask, end_token and max_tokens to tokens."""
    encoder_path, decoder_path, with_past_path = (folder / name for name in PARTS)
    carry = {"next_ids": "input_ids", "done": "ended", "tokens": "so_far"}
    repeated = onnxlink.loop(
        onnxlink.chain(with_past_path, PICK),
        carry=carry | {"present.*": "past_key_values.*"},
        count="steps",
        until="done",
    )

    p = onnxlink.Pipeline()
    encoder = p.add("encoder", encoder_path)
    context = {
        "encoder_hidden_states": encoder["last_hidden_state"],
        "encoder_attention_mask": encoder.inputs["attention_mask"],
    }
    batch = p.op("Shape", encoder.inputs["input_ids"], end=1)
    start = p.op("Expand", np.int64(START_TOKEN), p.op("Concat", batch, np.array([1]), axis=0))
    decoder = p.add("decoder", decoder_path, {"input_ids": start, **context})
    first = p.add("first", FIRST, {"logits": decoder["logits"]})
    state = {
        "input_ids": first["ids"],
        "so_far": first["ids"],
        "ended": first["ended"],
        "steps": first["steps"],
        "end_token": first.inputs["end_token"],
        "past_key_values.*": decoder["present.*"],
    }
    rest = p.add("rest", repeated, state | context)
    return p.build(outputs={"tokens": rest["tokens"]})


def generate(session, ids, end_token, max_tokens):
    limits = {"end_token": np.array(end_token), "max_tokens": np.array(max_tokens)}
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), **limits}
    return session.run(None, feeds)[0][0].tolist()


def generate_in_python(sessions, ids, end_token, max_tokens):
    """The same for one text, driving the three files by hand."""
    encoder, decoder, with_past = sessions
    mask = np.ones_like(ids)
    [states] = encoder.run(None, {"input_ids": ids, "attention_mask": mask})
    feeds = {"encoder_hidden_states": states, "encoder_attention_mask": mask}
    tokens = [START_TOKEN]
    while len(tokens) <= max_tokens and end_token not in tokens[1:]:
        session = decoder if len(tokens) == 1 else with_past
        logits, *cache = session.run(None, feeds | {"input_ids": np.array([tokens[-1:]])})
        names = [out.name.replace("present", "past_key_values") for out in session.get_outputs()]
        feeds |= dict(zip(names[1:], cache, strict=True))
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[1:]


def timed(work):
    """The result, and the best of five times in milliseconds."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        result = work()
        times.append(1000 * (time.perf_counter() - start))
    return result, min(times)


def main(folder=None, text="translate English to German: The house is wonderful."):
    ids, limit, tokenizer = np.array([[5, 77, 300, 12, 9]]), 10, None
    if folder is None:
        folder = Path(__file__).parent / "models"
    else:
        from tokenizers import Tokenizer

        folder = Path(folder)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        ids, limit = np.array([tokenizer.encode(text).ids]), 64

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "t5.onnx")
        link(folder).save(path)
        session = InferenceSession(str(path))
        got, our_time = timed(lambda: generate(session, ids, END_TOKEN, limit))
        print(f"one file     {path.stat().st_size / 1e6:7.2f} MB {our_time:7.1f} ms  {got}")
    sessions = [InferenceSession(str(folder / name)) for name in PARTS]
    wanted, their_time = timed(lambda: generate_in_python(sessions, ids, END_TOKEN, limit))
    size = sum((folder / name).stat().st_size for name in PARTS)
    print(f"three files  {size / 1e6:7.2f} MB {their_time:7.1f} ms  {wanted}")
    if got != wanted:
        sys.exit("The tokens differ.")
    print(tokenizer.decode(got) if tokenizer else "The tokens match.")


if __name__ == "__main__":
    main(*sys.argv[1:])
