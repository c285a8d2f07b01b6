"""Jobs start through sudo, and each of the agent's runtimes stops them in its own way."""

import pytest

from tests.farms import GRACEFUL, deploy, step

# The child is in the task's process group. It says whether it got the signal too.
PARENT_AND_CHILD = """
echo "user $USER in $(basename "$HOME"), agent's file: $(env | grep -c "=${HOME%/*}/credentials")";
trap 'test -e "$1/cancel_info.json" && echo "notice file"; touch "$1/go"' TERM;
(trap 'echo "child signalled"' TERM; echo started; until test -e "$1/go"; do sleep 0.1; done) &
wait; wait
""".replace("\n", " ")  # an argument can't have line ends


@pytest.mark.long
@pytest.mark.parametrize(
    ("runtime", "signs"), [("python", {"notice file"}), ("rust", {"child signalled"})]
)
def test_a_cancelled_task(cloud, monkeypatch, runtime, signs):
    monkeypatch.setenv("REHEARSAL_SESSION_RUNTIME", runtime)
    farm = deploy(cloud, f"stack_name: {runtime}")
    job = farm.submit(
        step("Long", PARENT_AND_CHILD, "{{Session.WorkingDirectory}}", action=GRACEFUL)
    )
    job.wait_for_line("started")
    cloud.client("deadline").update_job(**job.ids, targetTaskRunStatus="CANCELED")
    assert job.wait() == "CANCELED"
    assert "user job-user in home, agent's file: 0" in job.log()
    assert {"notice file", "child signalled"} & set(job.log()) == signs, "\n".join(job.log())
