"""Link T5's encoder, its two decoders and greedy decoding into one file.

t5_generate.py                 the small bundled models, with random weights
t5_generate.py FOLDER [TEXT]   real ones, as t5_export.py writes them
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import InferenceSession

import onnxlink

PARTS = ("t5_encoder.onnx", "t5_decoder.onnx", "t5_decoder_with_past.onnx")
START_TOKEN, END_TOKEN = 0, 1


def small_model(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')


START = small_model(f"""
start (int64[batch, seq] input_ids) => (int64[batch, 1] ids, bool[batch, 1] ended)
    <int64[1] one = {{1}}> {{
  batch = Shape <end = 1> (input_ids)
  shape = Concat <axis = 0> (batch, one)
  ids = ConstantOfShape <value = int64[1] {{{START_TOKEN}}}> (shape)
  ended = ConstantOfShape <value = bool[1] {{0}}> (shape)
}}""")

# The likeliest token. A text that has ended is padded while the others in its batch go on.
PICK = small_model(f"""
pick (float[batch, 1, vocabulary] logits, bool[batch, 1] ended, int64 end_token)
    => (int64[batch, 1] next_ids, bool[batch, 1] done) <int64 padding = {{{START_TOKEN}}}> {{
  best = ArgMax <axis = 2, keepdims = 0> (logits)
  next_ids = Where (ended, padding, best)
  is_end = Equal (next_ids, end_token)
  done = Or (ended, is_end)
}}""")

# The first token takes one of the steps, and leaves none if it ends every text.
BUDGET = small_model("""
budget (int64 max_tokens, bool[batch, 1] done) => (int64 steps) <int64 one = {1}> {
  open = Not (done)
  counts = Cast <to = 7> (open)
  any_open = ReduceMax <keepdims = 0> (counts)
  rest = Sub (max_tokens, one)
  steps = Mul (rest, any_open)
}""")

JOIN = small_model("""
join (int64[batch, 1] first, int64[steps, batch, 1] rest) => (int64[batch, length] tokens)
    <int64[1] zero = {0}, int64[1] two = {2}> {
  head = Unsqueeze (first, zero)
  all = Concat <axis = 0> (head, rest)
  by_step = Squeeze (all, two)
  tokens = Transpose (by_step)
}""")


def link(folder):
    """A model from input_ids, attention_mask, end_token and max_tokens to tokens."""
    encoder_path, decoder_path, with_past_path = (folder / name for name in PARTS)

    one_step = onnxlink.Pipeline()
    decoder = one_step.add("decoder", with_past_path)
    one_step.add("pick", PICK, {"logits": decoder["logits"]})
    repeated = onnxlink.loop(
        one_step.build(),
        carry={"next_ids": "input_ids", "done": "ended", "present.*": "past_key_values.*"},
        count="steps",
        until="done",
        collect={"rest": "next_ids"},
    )

    p = onnxlink.Pipeline()
    encoder = p.add("encoder", encoder_path)
    context = {
        "encoder_hidden_states": encoder["last_hidden_state"],
        "encoder_attention_mask": encoder.inputs["attention_mask"],
    }
    start = p.add("start", START, {"input_ids": encoder.inputs["input_ids"]})
    first = p.add("first", decoder_path, {"input_ids": start["ids"], **context})
    pick = p.add("pick", PICK, {"logits": first["logits"], "ended": start["ended"]})
    budget = p.add("budget", BUDGET, {"done": pick["done"]})
    state = {
        "input_ids": pick["next_ids"],
        "ended": pick["done"],
        "past_key_values.*": first["present.*"],
        "end_token": pick.inputs["end_token"],
        "steps": budget["steps"],
    }
    rest = p.add("rest", repeated, state | context)
    join = p.add("join", JOIN, {"first": pick["next_ids"], "rest": rest["rest"]})
    return p.build(outputs={"tokens": join["tokens"]})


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
