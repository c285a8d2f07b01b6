import itertools
import json
from importlib.metadata import version
from pathlib import Path

import hydra
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

ROOT = Path(__file__).parents[2]
THINGS = ("film", "meal", "book", "trip")
TRAINING = {0: ("awful", "boring", "poor", "dreadful"), 1: ("great", "lovely", "superb", "fun")}
HELD_OUT = {0: ("terrible", "dull"), 1: ("wonderful", "excellent")}


def batch_of(words, tokenizer, device):
    rows = [
        (f"The {thing} was {word}.", label)
        for label in words
        for thing, word in itertools.product(THINGS, words[label])
    ]
    texts, labels = zip(*rows, strict=True)
    batch = tokenizer(list(texts), padding=True, return_tensors="pt").to(device)
    return {**batch, "labels": torch.tensor(labels, device=device)}


@hydra.main(config_path=str(ROOT / "configs"), config_name="config", version_base=None)
def main(config):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(config.model)
    model = AutoModelForSequenceClassification.from_pretrained(config.model).to(device)
    training, held_out = (batch_of(words, tokenizer, device) for words in (TRAINING, HELD_OUT))
    scores = {"version": version("reviews"), "loss_before": model.eval()(**held_out).loss.item()}
    optimizer = torch.optim.AdamW(model.parameters(), lr=config.training.lr)
    for epoch in range(config.training.epochs):
        for _ in range(5):
            loss = model.train()(**training).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")
    scores["loss_after"] = model.eval()(**held_out).loss.item()
    model.save_pretrained(ROOT / "outputs/model")
    (ROOT / "outputs/scores.json").write_text(json.dumps(scores))
