"""A small PyTorch network on the digits that ship with scikit-learn, for 81 epochs."""

import argparse
from collections.abc import Iterator

import torch
from sklearn.datasets import load_digits
from torch import nn


def losses(lr: float, width: int) -> Iterator[float]:
    torch.manual_seed(0)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    pixels, order = pixels.float() / 16, torch.randperm(len(labels))
    held_out, training = order[:360], order[360:]
    layers = [nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(width, 10))
    optimizer, criterion = torch.optim.Adam(model.parameters(), lr), nn.CrossEntropyLoss()
    for _ in range(81):
        for batch in torch.split(training[torch.randperm(len(training))], 16):
            optimizer.zero_grad()
            criterion(model(pixels[batch]), labels[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            loss = criterion(model(pixels[held_out]), labels[held_out]).item()
        yield loss


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    parser.add_argument("--width", type=int)
    for loss in losses(**vars(parser.parse_args())):
        print("loss", loss)
