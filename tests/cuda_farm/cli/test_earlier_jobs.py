"""A local job that another has continued in its folder is still itself."""

import pytest

SCRIPT = """
import sys
open("metrics.csv", "w").write(f"epoch,val_loss\\n1,{1 / int(sys.argv[2])}\\n")
open("model.txt", "w").write(sys.argv[2])
"""


@pytest.mark.long
def test_each_id_shows_its_own_command_results_and_files(laptop):
    (laptop.project / "train.py").write_text(SCRIPT)
    laptop.cuda_farm("run", "train.py", "--local", "--output", "out", "--", "--epochs", "2")
    for epochs in "45":
        laptop.cuda_farm("run", "--local", "--resume", "out", "--", "--epochs", epochs)
    ids = [job["id"] for job in reversed(laptop.json_of("status", "--local")["local_jobs"])]
    refs = {"2": [ids[0], "out/earlier/1"], "4": [ids[1], "out/earlier/2"], "5": [ids[2], "out"]}
    for epochs, each in refs.items():
        for ref in each:
            shown = laptop.json_of("show", ref)
            assert shown["settings"]["Command"] == f"python train.py --epochs {epochs}"
            assert shown["metrics"] == {"val_loss": 1 / int(epochs)}
        laptop.cuda_farm("get", each[0], "model.txt", "--output", epochs)
        assert (laptop.project / epochs / "trials/main/model.txt").read_text() == epochs
