"""Large pictures of bright squares on black, so that labels can be checked against pixels."""

from pathlib import Path

import numpy as np
from PIL import Image


def write_squares(split, count, size=(400, 300), side=12, step=50, filled=1.0, seed=0):
    """In a share `filled` of the cells of a grid, each a little off its place. A square's class is
    its colour: red, green or blue. Returns each picture's labels."""
    draws, (width, height), labels = np.random.default_rng(seed), size, []
    for number in range(count):
        pixels, rows = np.zeros((height, width, 3), np.uint8), []
        for cell in np.ndindex(width // step, height // step):
            if draws.random() < filled:
                x, y = np.multiply(cell, step) + draws.integers(2, step - side - 1, 2)
                pixels[y : y + side, x : x + side, label := draws.integers(3)] = 255
                rows.append([label, *(np.array([x, y]) + side / 2) / size, *np.divide(side, size)])
        Image.fromarray(pixels).save(f"obj/{split}-{number}.png")
        labels.append(np.reshape(rows, (-1, 5)))
        np.savetxt(f"obj/{split}-{number}.txt", labels[-1], "%d %.7f %.7f %.7f %.7f")
    Path(f"{split}.txt").write_text("".join(f"obj/{split}-{n}.png\n" for n in range(count)))
    return labels
