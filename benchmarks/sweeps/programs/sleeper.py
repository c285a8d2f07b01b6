"""A stand-in for training: 81 steps of 0.1 s, with a loss that depends on its two values."""

import argparse
import math
import random
import time
from collections.abc import Iterator


def losses(lr: float, width: int) -> Iterator[float]:
    noise = random.Random(f"{lr} {width}")
    for step in range(81):
        time.sleep(0.1)
        yield (
            (math.log10(lr) + 3) ** 2 / 10 + 8 / width + (step + 1) ** -0.7 + noise.gauss(0, 0.005)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    parser.add_argument("--width", type=int)
    for loss in losses(**vars(parser.parse_args())):
        print("loss", loss)
