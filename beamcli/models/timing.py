"""When each token is spoken, by dynamic time warping of the decoder's attention."""

import numpy as np


def first_frames(weights: np.ndarray) -> list[int]:
    """[heads,tokens,frames] -> where each token begins, on the best path that keeps their order"""
    # A frame goes to the tokens that attend to it more than the others do.
    fits = (
        (weights - weights.mean(1, keepdims=True)) / (weights.std(1, keepdims=True) + 1e-9)
    ).mean(0)
    totals = np.pad(
        np.nan_to_num(fits).cumsum(1, np.float64), [(0, 0), (1, 0)]
    )  # before each frame
    best, gains = totals[0], []  # of the tokens so far, if they end before each frame
    for own in totals[1:]:
        gains.append(best - own)
        best = own + np.maximum.accumulate(gains[-1])
    firsts = [fits.shape[1]]
    for gain in reversed(gains):
        firsts.append(int(gain[: firsts[-1] + 1].argmax()))
    return [0, *firsts[:0:-1]]
