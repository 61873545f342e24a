"""Answers a question with a language model that ONNX Runtime's builder has exported, token by token."""

from __future__ import annotations

import argparse
import itertools
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tensorbus


def generate(model: tensorbus.Model, prompt: Sequence[int]) -> Iterator[int]:
    """Yield the likeliest next token, without end (greedy decoding).

    The key-value cache is kept as the model's state, so each run takes only the new tokens.
    """
    cache, tokens, seen = model.new_state(), list(prompt), 0
    names = {spec.name for spec in model.inputs}
    while True:
        positions = np.arange(seen, seen := seen + len(tokens))
        inputs = {"input_ids": [tokens], "attention_mask": np.ones((1, seen), np.int64)}
        if "position_ids" in names:
            inputs["position_ids"] = positions[None]
        tokens = [int(model.run(inputs, state=cache)["logits"][0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds model.onnx, tokenizer.json and genai_config.json")
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=200, help="the most to write")
    parser.add_argument(
        "--template",
        default="<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
        help="the model's form of a chat, with {} for the question",
    )
    arguments = parser.parse_args()

    model = tensorbus.load(arguments.folder / "model.onnx", state={"past_key_values.*": "present.*"})
    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    ends = np.ravel(
        json.loads((arguments.folder / "genai_config.json").read_bytes())["model"]["eos_token_id"]
    )
    prompt = tokenizer.encode(arguments.template.replace("{}", arguments.question)).ids
    answer = itertools.takewhile(lambda token: token not in ends, generate(model, prompt))

    text, count, start = DecodeStream(skip_special_tokens=True), 0, time.perf_counter()
    for token in itertools.islice(answer, arguments.tokens):
        print(text.step(tokenizer, token) or "", end="", flush=True)
        count += 1
    print(flush=True)
    print(f"{count} tokens, {count / (time.perf_counter() - start):.0f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()
