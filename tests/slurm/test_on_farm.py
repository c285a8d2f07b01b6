"""The whole command, in the rehearsal cloud."""

import pytest

from tests.farms import deploy
from tests.slurm.scripts import whole

SCRIPT = """
    #SBATCH -J rates --array=0-2%2 --gres=gpu:1 --mem=200G -o out/%a.out
    module load cuda; source ~/.bashrc; conda activate lab
    srun python -c "print('element $SLURM_ARRAY_TASK_ID on', $SLURM_GPUS_ON_NODE, 'GPU')"
"""


@pytest.mark.slow
def test_an_array_is_refused_for_its_memory_and_runs_with_less(cloud, user, tmp_path):
    deploy(cloud, "fleets: {cuda: {max_workers: 2}}")
    (folder := tmp_path / "lab").mkdir()
    (folder / "rates.sbatch").write_text(whole(SCRIPT))

    refusal = user.cuda_farm("run", "rates.sbatch", cwd=folder, expect=1)
    assert "line 2: --mem=200G. To ask for less" in refusal
    assert not cloud.state.jobs

    less = ("-p", "RamPerTrialGiB=1", "--workers", 2, "--output", "results")
    output = user.cuda_farm("run", "rates.sbatch", *less, cwd=folder)
    assert "not found" not in output
    for index in range(3):
        file = folder / f"results/trials/trial-00{index + 1}/out/{index}.out"
        assert file.read_text() == f"element {index} on 1 GPU\n"
