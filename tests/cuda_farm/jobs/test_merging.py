import shlex

import pytest

from cuda_farm import FarmError
from cuda_farm.jobs.planning.arguments import merge_arguments


@pytest.mark.parametrize(
    ("old", "new", "merged"),
    [
        ("--lr 0.1 --epochs 3", "--epochs 5", "--lr 0.1 --epochs 5"),
        ("--lr=0.1 --epochs 3", "--epochs=5 --lr 3e-4", "--lr 3e-4 --epochs=5"),
        ("config.py --max_iters=9", "--max-iters=20 --amp", "config.py --max-iters=20 --amp"),
        ("config.py --a 1", "config.py --a 2", "config.py --a 2"),
        ("--bias -1 --sizes 64 64", "--sizes 8 8 --bias -2.5", "--bias -2.5 --sizes 8 8"),
        ("--amp -b 4", "--no-amp -b 8", "--no-amp -b 8"),
        (
            "model=a +opt.lr=1 --multirun",
            "++opt.lr=2 seed=3",
            "model=a ++opt.lr=2 seed=3 --multirun",
        ),
        ("+a=1 -e 1", "a=3 --e 2", "+a=3 -e 1 --e 2"),
        ("--config-name x lr=1", "lr=2", "--config-name x lr=2"),
        ("--name 'a b' --n 1", "--name '--x y'", "--name '--x y' --n 1"),
        ("--lr 1", "--tag a --tag b", "--lr 1 --tag a --tag b"),
        ("", "data --lr 1", "data --lr 1"),
        ("data --lr 1", "", "data --lr 1"),
    ],
)
def test_merged(old, new, merged):
    assert merge_arguments(shlex.split(old), shlex.split(new)) == shlex.split(merged)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a.yaml --lr 1", "b.yaml"),
        ("--lr 1 data.txt", "--lr 2"),
        ("--tag a --tag b", "--tag c"),
        ("--set lr=1", "--set decay=2"),
        ("--verbose lr=1", "lr=2"),
        ("--lr 1 -- rest", "--lr 2"),
    ],
)
def test_what_is_ambiguous_is_refused_and_both_are_shown(old, new):
    with pytest.raises(FarmError, match="--replace-args") as refusal:
        merge_arguments(old.split(), new.split())
    assert f"Before: {old}\n  New:    {new}\n" in str(refusal.value)
