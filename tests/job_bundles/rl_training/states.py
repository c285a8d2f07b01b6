import pytest
import torch
from torch.utils._pytree import keystr, tree_flatten_with_path


def assert_same_state(ours, theirs):
    """All that the two would save: the networks, their targets and the optimizers."""
    states = [
        {keystr(path): value for path, value in tree_flatten_with_path(m.get_parameters())[0]}
        | {"log_ent_coef": getattr(m, "log_ent_coef", None)}
        for m in (ours, theirs)
    ]
    assert states[0].keys() == states[1].keys()
    for name, expected in states[1].items():
        if not torch.is_tensor(expected):
            assert states[0][name] == expected, name
            continue
        limit = float(expected.abs().max()) / 500 if "_avg" in name else 2e-5
        assert (states[0][name].cpu() - expected.cpu()).abs().max() <= limit, name


def assert_same_logs(fast, stock):
    assert fast.logger.name_to_excluded == stock.logger.name_to_excluded != {}
    expected = {name: float(value) for name, value in stock.logger.name_to_value.items()}
    assert dict(fast.logger.name_to_value) == pytest.approx(expected, rel=2e-3, abs=1e-5)
