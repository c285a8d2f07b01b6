"""The real Apptainer, as a user other than root, against a registry on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from cuda_farm.config.request_key import own_public_key
from cuda_farm.core.conda import MIRROR_VARIABLE
from cuda_farm.core.conda_tools import conda_tool
from cuda_farm.core.image_names import PASSWORD, USERNAME
from cuda_farm.core.registry import CRANE
from cuda_farm.jobs.inside import Inside
from cuda_farm.store.run import Run
from tests.cuda_farm.worker.jobs import Job
from tests.hooks.trainings import SCRIPTS, finish, interrupt
from tests.projects import OFFLINE
from tests.rehearsal.processes import wait_for
from tests.rehearsal.registry import LOGIN, Registry

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Apptainer needs Linux")
NOBODY = 65534
# It may still read this Python, which may lie under root's home folder.
AS_NOBODY = (
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)


@pytest.fixture(scope="module")
def home():
    """Not among pytest's folders, which only their owner may enter."""
    with tempfile.TemporaryDirectory(prefix="cuda-farm-images-", dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        patch.setenv(MIRROR_VARIABLE, OFFLINE[MIRROR_VARIABLE])
        crane = conda_tool(CRANE) / "bin/crane"
    with Registry(crane, folder) as registry:
        registry.digest = registry.push_python("team/trainer:1")
        yield registry


@pytest.fixture
def in_image(home, registry):
    def make(script, *, image="team/trainer:1", env=None, **parameters):
        folder = Path(tempfile.mkdtemp(prefix="a job, é ", dir=home))
        own = OFFLINE | {
            "HOME": str(home),
            "XDG_CACHE_HOME": str(home / "cache"),
            "TMPDIR": str(home),
        }
        job = Job(
            folder, script, env=own | (env or {}), Image=f"{registry.host}/{image}", **parameters
        )
        job.session.mkdir()
        if os.geteuid() == 0:
            job.prefix = AS_NOBODY
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], check=True)
        return job

    return make


@pytest.mark.long
def test_a_killed_pull_is_not_reused_and_a_whole_one_is(in_image, registry, home):
    script = """
    tell(uid=os.getuid(), is_inside=Path("/etc/in-the-image").exists(), argv=sys.argv[1:],
         data=Path(os.environ["DATA_DIR"], "a.txt").read_text(),
         env=[os.environ["ORIGIN"], os.environ["LR"], "/host" in os.environ["PYTHONPATH"]])
    Path("model.pt").write_text("weights"); metrics(loss=0.5)
    """
    (home / "data").mkdir()
    (home / "data/a.txt").write_text("a scan")
    options = {
        "Variables": "'LR=$(date) \"x'",
        "DataDir": home / "data",
        "env": {"PYTHONPATH": "/host"},
    }
    job = in_image(script, Command="python train.py '$HOME' '`id`'", **options)
    process = job.start()
    registry.on_layer = process.kill
    job.wait(process, expect=-9)
    registry.on_layer = lambda: None
    wait_for(lambda: not job.processes(), what="the pull to go")

    assert "Pulled it" in job.resumed(Resume=job.output).run().log, job.log
    facts = job.facts()
    assert facts.pop("uid") != 0
    env = ["image", '$(date) "x', False]
    assert facts == {"is_inside": True, "argv": ["$HOME", "`id`"], "data": "a scan", "env": env}
    assert job.file("model.pt").read_text() == "weights"
    assert job.summary["metrics"] == {"loss": 0.5}
    assert job.summary["image"] == f"{registry.host}/team/trainer@{registry.digest}"

    registry.requests.clear()
    job = in_image("raise ValueError('no column')").run()
    assert job.summary["reason"] == "The run failed: it exited with code 1: ValueError: no column"
    assert not [target for target in registry.requests if "/blobs/" in target]


@pytest.mark.long
def test_a_hooked_training_continues_and_the_image_keeps_its_python_path(in_image, registry):
    registry.vary("team/trainer:1", "team/trainer:path", "--env=PYTHONPATH=/of-the-image")
    job = in_image("import toy; toy.fit(60); tell(path=sys.path)", image="team/trainer:path")
    shutil.copy(SCRIPTS / "toy.py", job.code)
    first = interrupt(job, "SIGTERM", after_steps=5)
    assert first.steps() + finish(job).steps() == [*range(1, 61)]
    assert "/of-the-image" in job.facts()["path"]


@pytest.mark.long
def test_on_a_worker_its_home_is_collected_and_its_cache_is_shared(in_image, bucket, home):
    script = "for name in ('model.pt', '.cache/shared'): (Path.home() / name).write_text('mine')"
    job = in_image(script, env=bucket.job()).run()
    assert job.file("home/model.pt").read_text() == (home / ".cache/shared").read_text() == "mine"


@pytest.mark.long
def test_it_is_interrupted_once_and_resumes(in_image):
    script = """
    if (CKPT / "step").exists():
        sys.exit(tell(step=(CKPT / "step").read_text()))
    signals = []
    signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
    (SHARED / "ready").touch()
    while not signals: time.sleep(0.02)
    time.sleep(0.5)
    (CKPT / "step").write_text(f"after {len(signals)} signal")
    """
    job = in_image(script)
    process = job.start()
    job.await_file("ready")
    process.send_signal(signal.SIGTERM)
    job.wait(process, expect=128 + signal.SIGTERM)
    assert not job.processes()
    assert job.resumed().run().facts() == {"step": "after 1 signal"}


@pytest.mark.long
def test_a_sweep_of_ranks(in_image):
    script = """
    from mpi4py import MPI
    total = MPI.COMM_WORLD.allreduce(int(ARGS["--n"]))
    if not MPI.COMM_WORLD.rank: metrics(total=total)
    """
    job = in_image(script, sweep="grid: {n: [1, 2]}\nmaximize: total", Ranks=2).run()
    assert [trial["metrics"] for trial in job.summary["trials"]] == [{"total": 4}, {"total": 2}], (
        job.log
    )


@pytest.mark.long
def test_the_gpu_is_passed_in_or_else_nothing_runs(in_image, gpus, home):
    env = gpus("23034 ok L4", "23034 ok L4", folder=home / "nvml")
    (home / "nvml").chmod(0o777)
    (home / "bin").mkdir()
    smi = home / "bin/nvidia-smi"
    smi.write_text("#!/bin/sh\necho 'Failed to initialize NVML'; exit 9")
    smi.chmod(0o755)
    env["PATH"] = f"{home / 'bin'}:{os.environ['PATH']}"
    script = "use_gpu(5000, 90); time.sleep(1.2); tell(cards=os.environ['CUDA_VISIBLE_DEVICES'])"
    reason = in_image(script, env=env).run().summary["reason"]
    assert "the container can't see the GPU, so nothing was run" in reason
    smi.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4'")
    (home / "cuda.c").write_text(f'int cuInit(int _) {{ return creat("{home}/uvm", 0644); }}')
    build = ["cc", "-shared", "-include", "fcntl.h", "-o", "bin/libcuda.so.1", "cuda.c"]
    subprocess.run(build, cwd=home, check=True)
    env["LD_LIBRARY_PATH"] += f":{home / 'bin'}"
    script += (
        "; print(os.environ['TRITON_LIBCUDA_PATH'] in os.environ['LD_LIBRARY_PATH'].split(':'))"
    )
    job = in_image(f"assert Path('{home}/uvm').exists(); {script}", env=env).run()
    assert job.facts() == {"cards": "0,1"}
    assert job.file("output.log").read_text() == "True\n"
    assert job.trials["main"]["peak_gpu_mib"] == 5000


@pytest.mark.long
def test_a_private_registrys_login_is_a_secret_that_the_program_never_sees(
    in_image, registry, cloud, bucket
):
    registry.vary("team/trainer:1", "private/trainer:1", "--env=MORE=1")
    for name, value in {"registry": LOGIN[1], "token": "hunter2-hunter2"}.items():
        cloud.client("secretsmanager").create_secret(Name=name, SecretString=value)
    script = "print(os.environ['TOKEN']); tell(env=dict(os.environ))"
    assert (
        f"--secret {PASSWORD}=NAME"
        in in_image("", image="private/trainer:1").run().summary["reason"]
    )
    login = {"Variables": f"{USERNAME}={LOGIN[0]}", "Secrets": f"{PASSWORD}=registry TOKEN=token"}
    job = in_image(script, image="private/trainer:1", env=bucket.job(), **login).run()
    assert job.facts()["env"]["TOKEN"] == "hunter2-hunter2", job.log
    assert LOGIN[1] not in json.dumps(job.facts()) + job.log
    assert job.file("output.log").read_text() == "[secret]\n"


@pytest.mark.long
@pytest.mark.parametrize(
    ("image", "reason"),
    [
        ("team/trainer:2", "the registry has no such image. Check its name and tag."),
        ("team/arm:1", "is built for linux/arm64, and linux/amd64 is needed."),
        ("team/arm:index", "has no build for the workers, and linux/amd64 is needed."),
    ],
)
def test_an_image_that_cant_run_is_refused(in_image, registry, image, reason):
    registry.vary("team/trainer:1", "team/arm:1", "--set-platform=linux/arm64")
    registry.push_index("team/arm:index", of="team/arm:1")
    assert reason in in_image("", image=image).run().summary["reason"]


@pytest.mark.long
def test_a_host_that_forbids_user_namespaces_is_named(tmp_path, registry):
    """The limit is that of a namespace of the test's own."""
    job = Job(tmp_path, "", env=OFFLINE, Image=f"{registry.host}/team/trainer:1")
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    job.prefix = ("unshare", "--map-root-user", "sh", "-c", forbid, "sh")
    assert job.run().summary["reason"].startswith("This host forbids user namespaces")


@pytest.mark.long
def test_stack_and_exec_reach_into_the_image(in_image):
    script = "(SHARED / 'started').touch(); await_file('enough')"
    job = in_image(script, RequestKey=own_public_key())
    process = job.start()
    job.await_file("started")
    inside = Inside("It", lambda: "running", lambda: Run.in_folder(job.output))
    assert "await_file (train.py:" in str(inside.stacks(trial=None, seconds=None))
    look = "import os; print(os.path.exists('/etc/in-the-image'), os.listdir())"
    done = inside.execute(["python", "-c", look], trial=None, timeout=60)
    assert done.stdout == "True ['train.py']\n"
    (job.shared / "enough").touch()
    job.wait(process)
