"""A framework of a few lines with its hook, to test what all hooks share without heavy imports."""

import random
import time

from cuda_farm_hooks.training import Training


def fit(steps, *, rate=1.0, pause=0.02, name="", device=None):
    """Returns the model, which is a number that depends on every step."""
    model, step = 0.0, 0

    def write(folder):
        (folder / "model").write_text(repr(model))
        return model  # each rank has its own

    with Training("Toy") as training:
        about = {"settings": {"rate": rate}, "limits": {"step": steps}, "size": 100}
        if save := training.begin(**about, device=device):
            assert (save.folder / "model").read_text()
            model, step = save.state, save.position["step"]
            save.restore_random_states()
            training.continued(save)
        while step < steps:
            time.sleep(pause)
            model, step = model / 2 + rate * random.random(), step + 1
            print(f"{name} step {step}")
            training.between_steps({"step": step}, write)
        training.finish({"step": step}, write)
    return model
