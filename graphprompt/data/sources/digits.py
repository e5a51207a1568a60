"""scikit-learn's 1,797 handwritten digits of 8×8 pixels: the offline default."""

import numpy as np

from graphprompt.data.examples import Dataset, Examples


def digits() -> Dataset:
    from sklearn.datasets import load_digits

    bunch = load_digits()
    grey = np.rint(bunch.images * (255 / 16)).astype(np.uint8)
    names = [f"digit_{index:04d}" for index in range(len(grey))]
    examples = Examples(np.repeat(grey[..., None], 3, axis=-1), bunch.target, names)
    return Dataset("digits", tuple("0123456789"), examples)
