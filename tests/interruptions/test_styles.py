"""A quick slice of what `benchmarks/interruptions.py` does a thousand times."""

from concurrent.futures import ThreadPoolExecutor

from tests.interruptions.chain import BLOWS, interrupt
from tests.interruptions.saver import STYLES


def test_no_style_of_saving_is_torn_or_loses_work(tmp_path):
    def run(style):
        return list(interrupt(tmp_path / style, style, BLOWS, seed=1))

    with ThreadPoolExecutor(4) as pool:
        outcomes = [outcome for chain in pool.map(run, STYLES) for outcome in chain]
    assert [outcome for outcome in outcomes if outcome.fault] == []
    assert len(outcomes) == len(STYLES) * len(BLOWS)
    assert all(outcome.found >= 2 for outcome in outcomes if outcome.blow == "SIGTERM")
