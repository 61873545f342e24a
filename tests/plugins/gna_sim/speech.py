"""Speech from the piper model, cut into silero's frames."""

from functools import cache

import numpy as np

import tensorbus
from benchmarks.models import CASES
from examples.wake_word.prepare import RATE, say

FRAME, CONTEXT = 512, 64

# Ids in piper's phoneme table.
SPACE, STRESS = 3, 120
CONSONANTS = [15, 17, 19, 20, 23, 24, 25, 26, 28, 31, 32, 34, 35, 38, 41, 88, 96]
VOWELS = [21, 33, 39, 51, 54, 59, 61, 74, 102]


@cache
def _voice():
    return tensorbus.load(CASES["piper"].path())


def _utterance(rng):
    phonemes = []
    for _ in range(rng.integers(3, 7)):
        phonemes += [rng.choice(CONSONANTS), STRESS, rng.choice(VOWELS), rng.choice(CONSONANTS), SPACE]
    return say(_voice(), phonemes) * rng.uniform(0.2, 0.9)


@cache
def frames(seed, utterances):
    """Made-up words with pauses between them, over faint noise, as silero's [frames, 576]."""
    rng = np.random.default_rng(seed)
    pieces = [
        each for _ in range(utterances) for each in (np.zeros(rng.integers(RATE // 2, RATE)), _utterance(rng))
    ]
    audio = np.concatenate(pieces)
    audio = (audio + rng.normal(0, 0.002, len(audio))).astype(np.float32)
    return np.lib.stride_tricks.sliding_window_view(audio, CONTEXT + FRAME)[::FRAME].copy()
