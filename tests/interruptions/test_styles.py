"""A quick slice of what `benchmarks/interruptions.py` does two thousand times."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.interruptions.chain import BLOWS, interrupt
from tests.interruptions.saver import STYLES

IN_OWN_FOLDER = (
    "several files with gaps",
    "numbered folders",
    "a latest link",
    "marked as complete",
)


@pytest.mark.long
def test_no_style_of_saving_is_torn_or_loses_work(tmp_path):
    def run(style, folder):
        return interrupt(tmp_path / folder / style, style, BLOWS, seed=1, own_folder=folder)

    cases = [*((style, "") for style in STYLES), *((style, "out") for style in IN_OWN_FOLDER)]
    with ThreadPoolExecutor(6) as pool:
        outcomes = [each for chain in pool.map(run, *zip(*cases, strict=True)) for each in chain]
    assert [outcome for outcome in outcomes if outcome.fault] == []
    assert len(outcomes) == len(cases) * len(BLOWS)
    assert all(outcome.found >= 2 for outcome in outcomes if outcome.blow == "SIGTERM")


@pytest.mark.long
def test_no_first_save_is_torn(tmp_path):
    def run(seed, style):
        blow, folder = BLOWS[seed % len(BLOWS)], "out" * (seed % 2)
        options = {"seed": seed, "own_folder": folder, "in_first_save": True}
        return interrupt(tmp_path / style, style, [blow], **options)[0]

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(run, range(len(STYLES)), STYLES))
    assert [outcome for outcome in outcomes if outcome.fault] == []
    assert any(outcome.is_in_first_save for outcome in outcomes)
