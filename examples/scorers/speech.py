"""Scores a speech recogniser such as wav2vec2, which gives a character for each frame, by 1 - its word error rate.

    [[model]]
    match = "recogniser"
    samples = "clips/metadata.csv"
    labels = "transcription"
    scorer = "speech.py"

The table has the columns file_name and transcription.
"""

import itertools
import json
import re
from pathlib import Path


def score(outputs, sample):
    # Each version's own vocabulary, so that the score vouches for a change of that file too.
    vocabulary = json.loads(Path(sample["side_files"]["vocab.json"]).read_text(encoding="utf-8"))
    characters = {index: character for character, index in vocabulary.items()}
    frames = outputs["logits"][0].argmax(axis=-1)
    heard = "".join(characters[index] for index, _ in itertools.groupby(frames))
    said = words(sample["label"])
    return max(0, 1 - edits(words(re.sub(r"<.*?>", "", heard)), said) / max(len(said), 1))


def words(text):
    return re.findall(r"[\w']+", text.lower())


def edits(heard, said):
    """The fewest words to insert, delete or replace."""
    costs = list(range(len(said) + 1))
    for row, word in enumerate(heard, 1):
        above, costs = costs, [row]
        for column, right in enumerate(said):
            costs.append(min(above[column] + (word != right), above[column + 1] + 1, costs[-1] + 1))
    return costs[-1]
