"""The user's own script on a farm, with the real clients and worker agent."""

import json
import shlex
import textwrap

import pytest
from xxhash import xxh3_128

from tests.cuda_farm.worker.jobs import PRELUDE
from tests.farms import deploy
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import read_until

FARM = """
data: [s3://datasets/scans]
secrets: [wandb-key]
"""
SECRET = "c0ffee-c0ffee-c0ffee"
COUNTS = """
step = int((CKPT / "step").read_text()) if (CKPT / "step").exists() else 0
signal.signal(signal.SIGTERM, lambda *_: sys.exit((CKPT / "step").write_text(str(step + 10))))
print("from step", step)
if step < int(ARGS.get("--until", 11)):
    (CKPT / "step").write_text(str(step + 1))
    print("waiting at", step + 1); time.sleep(600)
metrics(step=step)
"""


@pytest.fixture(scope="module")
def farm(cloud):
    s3 = cloud.client("s3")
    s3.create_bucket(
        Bucket="datasets", CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
    )
    for key in ("scans/a.txt", "private/b.txt"):
        s3.put_object(Bucket="datasets", Key=key, Body=b"a scan")
    for name in ("wandb-key", "payroll"):
        cloud.client("secretsmanager").create_secret(Name=name, SecretString=SECRET)
    return deploy(cloud, FARM)


@pytest.fixture
def script(user, tmp_path):
    """Writes train.py, and gives the command that runs it. Here conda-forge is empty."""

    def write(text):
        (user.home / "code").mkdir(exist_ok=True)
        (user.home / "code/train.py").write_text(PRELUDE + textwrap.dedent(text))
        options = ("-p", "CondaPackages=", "--env", f"SHARED={tmp_path}", "--output", "out")
        return ("cuda-farm", "run", user.home / "code/train.py", *options)

    return write


def summary(user, folder="out"):
    return json.loads((user.project / folder / "summary.json").read_text())


@pytest.mark.long
def test_an_unmodified_script_with_its_data_and_secret(cloud, farm, user, script):
    arguments = ["--lr", "3e-4", "it's $(date) {{Param.Command}}", "two\nlines", ""]
    command = script("""
    print("key:", os.environ["KEY"])
    assert sys.argv.pop() == "--key=" + os.environ["KEY"]
    tell(argv=sys.argv[1:], data=Path(os.environ["DATA_DIR"], "a.txt").read_text(),
         files=sorted(os.listdir()))
    metrics(length=len(os.environ["KEY"])); Path("results/model.pt").write_text("model")
    os.mkdir(".hydra"); Path(".hydra/config.yaml").write_text("hidden")
    os.symlink("results/model.pt", "best")
    """)
    code = user.home / "code"
    for name in ("results", "env"):
        (code / name).mkdir()
    for name, text in {".gitignore": ".env", ".env": "private", "env/pyvenv.cfg": ""}.items():
        (code / name).write_text(text)
    options = ("--secret", "KEY=wandb-key", "-p", "DataUri=s3://datasets/scans")
    output = user.run(*command, *options, "--", *arguments, "--key={secret.KEY}")

    assert f"It runs in {code}. --workdir chooses another folder.\nCode: 2 files, " in output
    trial = user.project / "out/trials/main"
    facts = json.loads((trial / "facts.json").read_text())
    assert (facts["argv"], facts["data"]) == (arguments, "a scan")
    assert facts["files"] == [".gitignore", "results", "train.py"]
    assert (trial / "results/model.pt").read_text() == "model"
    assert (trial / "best").read_text() == "model"
    assert (trial / ".hydra/config.yaml").read_text() == "hidden"
    assert summary(user)["metrics"] == {"length": len(SECRET)}
    assert "key: [secret]" in output
    job = farm.latest_job()
    assert SECRET not in str([job.log(), cloud.client("deadline").get_job(**job.ids)])
    assert f"Report: {user.project / 'out/report.html'}" in output


@pytest.mark.long
def test_sigterm_and_then_sigkill_lose_nothing(cloud, farm, user, script):
    with user.start(*script(COUNTS), "-p", "CheckpointSeconds=0.2") as process:
        read_until(process, "waiting at 1")
        job = farm.latest_job()
        job.host.give_spot_notice()
        assert "from step 10" in read_until(process, "waiting at 11")
        key = f"DeadlineCloud/Checkpoints/{job.ids['jobId']}/trials/main"

        def newest():
            body = cloud.client("s3").get_object(Bucket=farm.bucket, Key=key)["Body"]
            return json.load(body)["snapshots"][0]["files"]["checkpoint/step"]["hash"]

        wait_for(lambda: newest() == xxh3_128(b"11").hexdigest(), what="the sync")
        job.host.power_off()
        output, _ = process.communicate(timeout=200)
    assert process.returncode == 0, output
    assert summary(user)["metrics"] == {"step": 11}
    assert job.attempts[:3] == ["INTERRUPTED", "INTERRUPTED", "SUCCEEDED"]
    assert len({session["workerId"] for session in job.sessions}) == 3


@pytest.mark.slow
def test_a_job_that_ran_out_of_hours_is_resumed(farm, user, script):
    command = script(COUNTS)
    output = user.run(*command, "--max-hours", "0.0005", "--", "--until", "5", expect=3)
    earlier = farm.latest_job().ids["jobId"]
    assert output.endswith(f"unfinished.\nTo continue: cuda-farm run --resume {earlier}\n")
    output = user.run(*command[:3], "--resume", "out", "--output", "out")
    assert " python train.py --until 5\n" in output
    assert (summary(user)["status"], summary(user)["metrics"]) == ("succeeded", {"step": 10})
    assert summary(user, "out/earlier/1")["status"] == "stopped"
    refusal = user.run(*command[:3], "--resume", earlier, "--output", "out", expect=1)
    assert "holds another run" in refusal


@pytest.mark.slow
def test_a_failed_sweep_from_the_plain_client_delivers_its_report(farm, user, tmp_path):
    (user.project / "sweep.yaml").write_text("grid: {n: [1, 2, 3]}")
    user.cuda_farm("use")
    values = {
        "Command": shlex.join(["sh", "-c", 'echo "broke on $1"; exit 3']),
        "SweepFile": "sweep.yaml",
        "Workers": 2,
        "CondaPackages": "",
    }
    options = [word for name, value in values.items() for word in ("-p", f"{name}={value}")]
    submit = ("deadline", "bundle", "submit", "job_bundles/run_script", "--yes")
    user.run(*submit, *options, "--max-retries-per-task", "0")
    output = user.cuda_farm("follow", "--output", "out", expect=1)
    assert "All 3 trials failed. trial-001: it exited with code 3: broke on 1\nTo see " in output
    assert farm.latest_job().steps == {
        "Run": "SUCCEEDED",
        "Report": "SUCCEEDED",
        "Outcome": "FAILED",
    }
    assert (user.project / "out/trials/trial-003/output.log").read_text() == "broke on 3\n"
    assert (user.project / "out/report.html").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-p", "GpuMemoryPerTrialGiB=23"], "--trial-gpu-memory 23 must fit"),
        (["-p", "Ranks=4"], "gpus_per_worker: 4"),
        (["-p", "Ranks=2", "--gpus", "1"], "pass --gpus 0"),
        (["-p", "DataUri=s3://datasets/private"], "Add it to `data:` in farm.yaml"),
        (["--env", f"API_KEY={SECRET}"], "pass --secret API_KEY=api-key"),
        (["--secret", "KEY=payroll"], "which `secrets:` in farm.yaml must list"),
        (["--resume", "job-123"], "This farm has no job job-123"),
    ],
)
def test_what_a_worker_would_refuse_is_never_submitted(cloud, farm, user, script, options, message):
    before = cloud.api.calls["CreateJob"]
    assert message in user.run(*script(""), *options, expect=1)
    assert cloud.api.calls["CreateJob"] == before
