"""srun and its tasks inside a container, on the image's own Python."""

import pytest

from tests.cuda_farm.worker.test_containers import home, in_image, registry  # noqa: F401
from tests.slurm.scripts import lines_of, planned

# The image has no bash.
SCRIPT = """
    #!/usr/bin/python3
    #SBATCH -n 2
    import os; os.system("module load cuda && srun python3 train.py")
"""


@pytest.mark.slow
def test_the_script_and_its_tasks_run_in_the_image(in_image):  # noqa: F811
    job = in_image('print("task", os.environ["SLURM_PROCID"], os.path.exists("/etc/in-the-image"))')
    made = planned(job.code, SCRIPT)
    job.parameters |= {name: made[name] for name in ("Command", "BatchJob")}

    assert lines_of(job.run(), "task") == ["task 0 True", "task 1 True"], job.log
