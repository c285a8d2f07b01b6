"""What a metric's name tells: whether more is better, of which data it is, and if it is noisy."""

import functools
import re
from collections.abc import Iterable

_RETURNS = {"reward", "return", "rew", "episodic_return", "cumulative_reward", "rewards", "returns"}
_HIGHER = _RETURNS | {
    *("acc", "accuracy", "score", "f1", "f1_score", "auc", "auroc", "roc_auc", "iou", "miou"),
    *("dice", "map", "map50_95", "bleu", "rougel", "exact_match", "psnr", "ssim", "r2"),
    *("precision", "recall", "success_rate"),
}
_LOWER = {
    *("loss", "error", "err", "error_rate", "perplexity", "ppl", "nll", "bpc", "bpb"),
    *("mse", "rmse", "mae", "wer", "cer", "fid", "lpips"),
}
# Data splits, from least to most preferred.
TRAINING, NO_SPLIT, TEST, VALIDATION = range(4)
SPLITS = {
    **dict.fromkeys(("train", "training"), TRAINING),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), VALIDATION),
}
# With a number, each names one of several trainings that are alike, and whose mean counts.
REPEATS = ("fold", "seed", "split", "cv", "rep", "repeat", "replicate", "rank")
_AVERAGES = {"mean", "avg", "average"}
# A table of folds, classes or samples may end with rows of these.
_OF_ALL = {*_AVERAGES, "overall", "all", "total"}
_STATISTICS = {*_OF_ALL, "std", "stdev", "stddev", "sd", "sem", "var", "median", "min", "max"}
# Words that leave a well-known name what it is. Libraries group their metrics under the last ones.
_QUALIFIERS = {
    *(*_AVERAGES, *SPLITS, "best", "final", "total", "epoch", "ep", "episode", "top1", "b"),
    *("metrics", "charts", "rollout", "environment"),
}
# It stands among the metrics that aren't finite, where a program logs no loss and prints a NaN one.
PRINTED_LOSS = "printed loss"


@functools.lru_cache(2**12)
def words_of(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", name.lower()))


@functools.lru_cache(2**12)
def _stem(name: str) -> str:
    return "_".join(word for word in words_of(name) if word not in _QUALIFIERS)


def goal_of(name: str) -> str | None:
    """None unless the whole name is well known: `value_loss` and `grad_accum` aren't."""
    return "minimize" if _stem(name) in _LOWER else "maximize" if _stem(name) in _HIGHER else None


def likely_goal_of(name: str) -> str | None:
    """Also for one of several held-out sets, as in `eval_news_loss`."""
    is_held_out = split_of(name) > NO_SPLIT and not {"std", "var"} & {*words_of(name)}
    return goal_of(name) or (goal_of(words_of(name)[-1]) if is_held_out else None)


def same_metric(typed: str, names: Iterable[str]) -> str | None:
    """`eval_loss` also names `eval/loss` and `Eval Loss`."""
    names = list(names)
    alike = (name for name in names if words_of(name) == words_of(typed))
    return typed if typed in names else next(alike, None)


def split_of(name: str) -> int:
    return min((SPLITS[word] for word in words_of(name) if word in SPLITS), default=NO_SPLIT)


def is_a_return(name: str) -> bool:
    return _stem(name) in _RETURNS


def is_noisy(name: str) -> bool:
    """One training episode's return. An evaluation's is a mean already."""
    is_single = not {*_AVERAGES, "best", "final"} & {*words_of(name)}
    return is_single and is_a_return(name.rpartition("/")[2]) and split_of(name) <= NO_SPLIT


def is_a_statistic(label: str) -> bool:
    return label.lower() in _STATISTICS or is_of_all(label)


def is_of_all(label: str) -> bool:
    """Also scikit-learn's `macro avg`."""
    return label.lower().rpartition(" ")[2] in _OF_ALL


def is_a_loss(name: str) -> bool:
    """A `best_loss` starts as infinity, and a `loss_scale` may reach it."""
    return "loss" in (words := words_of(name)) and not {"best", "min", "scale"} & {*words}
