"""What a large tokenizer.json adds to a run and to a diff. The target is at most 5 s for 50 MB.

python benchmarks/large_tokenizer.py [MEGABYTES] [bpe|unigram]
"""

import json
import sys
import tempfile
from pathlib import Path

import onnx
from measure import OVACTION, measure

MODEL = '<ir_version: 9, opset_import: ["": 19]> g (int64[1, n] input_ids) => (int64[1, n] y) { y = Neg(input_ids) }'
BYTES_FOR_A_TOKEN = {"bpe": 128, "unigram": 68}


def tokenizer(kind, count, swapped=False):
    """Indented, as the tokenizers library saves it, and with two merges for a token, as Gemma's has."""
    tokens = [f"\u2581{number:x}" for number in range(count)]
    merges = [[token[:cut], token[cut:]] for token in tokens for cut in (1, 2)]
    if swapped:
        tokens[1], tokens[2] = tokens[2], tokens[1]
    if kind == "bpe":
        model = {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}, "merges": merges}
    else:
        model = {"type": "Unigram", "vocab": [[token, -(number**0.2)] for number, token in enumerate(tokens)]}
    return json.dumps({"version": "1.0", "added_tokens": [], "model": model}, indent=2, ensure_ascii=False)


def seconds_of(kind, count):
    with tempfile.TemporaryDirectory() as top:
        for side in ("old", "same", "new"):
            Path(top, side).mkdir()
            onnx.save(onnx.parser.parse_model(MODEL), f"{top}/{side}/model.onnx")
            size = Path(top, side, "tokenizer.json").write_bytes(tokenizer(kind, count, side == "new").encode())
        print(f"{kind}, {size / 1e6:.1f} MB")
        seconds = {}
        for number, (command, code) in enumerate({"run old": 0, "diff old same": 0, "diff old new": 1}.items()):
            done = measure([*OVACTION, *command.split(), "--cache-dir", f"cache-{number}"], cwd=top)
            assert done.code == code, done.output
            seconds[command] = done.seconds
        return seconds


def main(megabytes="50", *kinds):
    for kind in kinds or BYTES_FOR_A_TOKEN:
        small = seconds_of(kind, 100)
        large = seconds_of(kind, int(float(megabytes) * 1e6 / BYTES_FOR_A_TOKEN[kind]))
        for command, seconds in large.items():
            print(f"  {command}: {seconds:.1f} s, which is {seconds - small[command]:+.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
