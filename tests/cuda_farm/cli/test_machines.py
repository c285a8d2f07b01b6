"""A lab's week: real agents on fake machines, which hold only their certificates."""

import json
import stat
import subprocess
import textwrap
from collections import Counter
from datetime import timedelta

import pytest
from botocore.exceptions import ClientError

from cuda_farm.farm.machines.authority import PEM, Authority
from tests.conda_packages import publish
from tests.cuda_farm.worker.jobs import PRELUDE
from tests.farms import GRACEFUL, Farm, step
from tests.rehearsal.processes import wait_for
from tests.rehearsal.worker.own_machine import credential_process
from tests.rehearsal.workstation import Workstation, read_until
from tests.templates import LAB

BARE = ("-p", "CondaPackages=")


class Lab:
    def __init__(self, cloud, folder):
        self.cloud, self.user, self.shared = cloud, Workstation(folder, cloud), folder
        self.user.configure(LAB)
        self.user.cuda_farm("up")
        self.farm = Farm.of(cloud, "CudaFarm")

    def add(self, name, fleet):
        self.user.cuda_farm("machine", "add", name, "--fleet", fleet)
        return self.user.project / f"{name}.key"

    def machines(self):
        listing = self.user.json_of("machine", "list")
        return {machine["name"]: machine for machine in listing["machines"]}

    def command(self, script, *options):
        (code := self.user.home / "code").mkdir(exist_ok=True)
        (code / "train.py").write_text(PRELUDE + textwrap.dedent(script))
        return ["cuda-farm", "run", code / "train.py", "--env", f"SHARED={self.shared}", *options]

    def summary(self, folder):
        return json.loads((self.user.project / folder / "summary.json").read_text())

    def ask_for_credentials(self, file, **changes):
        """Returns them, or why they were refused."""
        (changed := self.shared / "changed.key").write_text(
            json.dumps(json.loads(file.read_text()) | changes)
        )
        command, env = credential_process(changed), self.cloud.machine_environment
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        return result.stderr if result.returncode else json.loads(result.stdout)


@pytest.fixture(scope="module")
def lab(cloud, tmp_path_factory):
    return Lab(cloud, tmp_path_factory.mktemp("lab"))


@pytest.fixture(scope="module")
def keys(lab):
    return {"ada": lab.add("ada", "small"), "big": lab.add("big", "large")}


@pytest.mark.long
def test_no_private_key_reaches_aws_or_the_project(lab, keys):
    assert stat.S_IMODE(keys["ada"].stat().st_mode) == 0o600
    [key_file] = lab.user.home.rglob("authority.key")
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    secret = key_file.read_text().splitlines()[1]
    template = lab.cloud.client("cloudformation").get_template(StackName="CudaFarm")
    assert secret not in str(template)
    files = [path for path in lab.user.project.rglob("*") if path.is_file()]
    assert not [path for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.slow
def test_a_colleagues_up_keeps_the_authority_and_cannot_add_machines(lab, keys, user):
    user.configure(LAB.replace("usd: 200", "usd: 300"))
    user.cuda_farm("up", "--skip-doctor")
    assert "SessionToken" in lab.ask_for_credentials(keys["ada"])
    refusal = user.cuda_farm("machine", "add", "eve", "--fleet", "small", expect=1)
    assert "doesn't hold the authority" in refusal


@pytest.mark.long
def test_a_certificate_opens_its_own_fleet_and_nothing_else(lab, keys):
    reply = lab.ask_for_credentials(keys["ada"])
    credentials = {name[0].lower() + name[1:]: value for name, value in reply.items()}
    deadline, outputs = lab.cloud.client("deadline", credentials=credentials), lab.farm.outputs
    ids = {"farmId": outputs["FarmId"], "fleetId": outputs["FleetIdSmall"]}
    worker = deadline.create_worker(**ids)["workerId"]
    lab.cloud.client("deadline").delete_worker(**ids, workerId=worker)
    for refused in (
        lambda: deadline.create_worker(**ids | {"fleetId": outputs["FleetIdLarge"]}),
        lambda: deadline.list_jobs(**lab.farm.ids("Own")),
        lambda: lab.cloud.client("s3", credentials=credentials).list_objects_v2(
            Bucket=lab.farm.bucket
        ),
    ):
        with pytest.raises(ClientError, match="AccessDenied"):
            refused()
    other_role = outputs["MachineRoleLarge"]
    assert "no credentials" in lab.ask_for_credentials(keys["ada"], role_arn=other_role)


@pytest.mark.long
def test_an_expired_revoked_or_foreign_certificate_gets_nothing(lab, keys, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(lab.cloud.roles_anywhere, "clock_ahead", timedelta(days=800))
        assert "expired" in lab.ask_for_credentials(keys["ada"])

    (foreign := Authority("CudaFarm")).ensure()  # of the same name, in another user's folder
    certificate, key = foreign.issue("ada", lab.farm.outputs["FleetIdSmall"])
    forged = {"certificate": certificate.public_bytes(PEM).decode(), "private_key": key}
    assert "Untrusted" in lab.ask_for_credentials(keys["ada"], **forged)

    gone = [lab.add(name, "small") for name in ("first", "second")]
    for file in gone:
        lab.user.cuda_farm("machine", "remove", file.stem)
    assert all("revoked" in lab.ask_for_credentials(file) for file in gone)
    assert "SessionToken" in lab.ask_for_credentials(keys["ada"])


@pytest.mark.long
def test_removal_deletes_the_workers_through_conflicts_and_any_that_register_later(lab, keys):
    reply = lab.ask_for_credentials(lab.add("lost", "small"))
    credentials = {name[0].lower() + name[1:]: value for name, value in reply.items()}
    ids = {"farmId": lab.farm.outputs["FarmId"], "fleetId": lab.farm.outputs["FleetIdSmall"]}

    def start_a_worker():
        machine = lab.cloud.client("deadline", credentials=credentials)
        worker = machine.create_worker(**ids, hostProperties={"hostName": "lost"})["workerId"]
        lab.cloud.client("deadline").update_worker(**ids, workerId=worker, status="STARTED")
        return worker

    worker = start_a_worker()
    lab.cloud.api.fail_next("UpdateWorker", "ConflictException", "ConflictException")
    lab.cloud.api.fail_next("DeleteWorker", "ConflictException")
    lab.user.cuda_farm("machine", "remove", "lost")
    assert worker not in lab.cloud.state.records["worker"]

    worker = start_a_worker()  # the certificate's last session outlives its revocation
    assert "no certificate of it" in lab.user.cuda_farm("machine", "remove", "lost", expect=1)
    assert worker not in lab.cloud.state.records["worker"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("machine add ADA --fleet small", "ada is already in the fleet small"),
        ("machine add eve --fleet large", "has room for 1 worker"),
        ("machine add eve --fleet cloud", "isn't on-premises. Use one of: "),
        ("machine remove adda", "Did you mean ada?"),
        ("run run_script -p Command=true --nodes 9", "have 8 workers at most"),
        ("run run_script -p Command=true --nodes 2 --fleet cloud", "only your own machines"),
        ("run gpu_test --fleet small --gpu-memory 20", "choose another fleet"),
    ],
)
def test_mistakes_are_refused_with_the_fix(lab, keys, arguments, message):
    before = len(lab.cloud.state.jobs)
    assert message in " ".join(lab.user.cuda_farm(*arguments.split(), expect=1).split())
    assert len(lab.cloud.state.jobs) == before


FILLS_THE_CARDS = """
(SHARED / f"{os.environ['CUDA_FARM_TRIAL']} {os.environ['CUDA_FARM_MACHINE']} {card()}").touch()
while len(list(SHARED.glob("trial-*"))) < 22: time.sleep(0.3)
"""
COUNTS_ITS_STARTS = """
places = CKPT / "places"
with places.open("a") as file: print(os.environ.get("CUDA_FARM_MACHINE", "cloud"), file=file)
tell(places=places.read_text().split()); print("started")
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
if len(places.read_text().split()) < 3: time.sleep(600)
"""


@pytest.fixture(scope="module")
def first_job(lab, keys):
    """What a job prints that is submitted before any machine is on."""
    with lab.user.running("cuda-farm", "run", "gpu_test", "--fleet", "small") as process:
        output = read_until(process, "no machine of")
        assert lab.machines()["ada"]["state"] == "not joined"
        lab.cloud.switch_on(keys["ada"], "rtx-3060")
        lab.cloud.switch_on(keys["big"], "rtx-a6000", "rtx-a6000")
        output += process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    return output


@pytest.mark.long
def test_a_job_waits_for_a_machine_of_its_fleet(first_job):
    assert "Fleet: small (1 x 12 GiB, your own)" in first_job
    assert "RTX 3060" in first_job


@pytest.mark.long
def test_a_sweep_fills_every_card_by_its_size(lab, first_job):
    (lab.user.project / "sweep.yaml").write_text(f"grid: {{seed: {list(range(22))}}}")
    options = ["-p", "SweepFile=sweep.yaml", "-p", "GpuMemoryPerTrialGiB=4.5", "--output", "sweep"]
    options += ["-p", "CoresPerTrial=0.01"]
    assert "spread over 8 workers" in lab.user.run(*lab.command(FILLS_THE_CARDS, *BARE, *options))
    places = Counter(path.name.partition(" ")[2] for path in lab.shared.glob("trial-*"))
    assert places == {"ada 0": 2, "big 0": 10, "big 1": 10}
    assert {trial["status"] for trial in lab.summary("sweep")["trials"]} == {"succeeded"}


@pytest.mark.long
def test_conda_packages_come_from_the_farms_channel(lab, first_job):
    publish(lab.cloud.client("s3"), lab.farm.bucket, "greeter", "1.2")
    options = ["-p", "Command=greeter", "-p", "CondaPackages=greeter", "--fleet", "small"]
    options += ["-p", f"CondaChannels={lab.farm.outputs['CondaChannel']}"]
    assert "greeter 1.2" in lab.user.cuda_farm("run", "run_script", *options)


@pytest.mark.long
def test_a_job_moves_to_the_cloud_and_back(lab, first_job):
    def start_and_cancel(*command):
        with lab.user.running(*command) as process:
            output = read_until(process, "started")
            job = list(lab.cloud.state.jobs)[-1]
            machines = lab.machines()
            lab.user.cuda_farm("cancel", job)
            process.communicate(timeout=120)
        return job, output, machines

    job, _, machines = start_and_cancel(*lab.command(COUNTS_ITS_STARTS, *BARE, "--gpu-memory=20"))
    assert (machines["big"]["state"], machines["big"]["jobs"]) == ("running", [job])
    assert (machines["big"]["gpus"], machines["ada"]["state"]) == (2, "idle")
    job, output, _ = start_and_cancel("cuda-farm", "run", "--resume", job, "--gpu-memory=60")
    assert "Your own machines don't fit." in output
    lab.user.cuda_farm("run", "--resume", job, "--fleet=small", "--gpu-memory=8", "--output=back")
    facts = json.loads((lab.user.project / "back/trials/main/facts.json").read_text())
    assert facts == {"places": ["big", "cloud", "ada"]}


@pytest.mark.long
def test_stopping_a_machines_service_lets_its_task_save(lab, first_job):
    """The agent by itself would kill the task after 3.6 seconds."""
    script = "trap 'sleep 5; echo saved; kill $!; exit 1' TERM; echo started; sleep 600 & wait"
    on_big = {"amounts": [{"name": "amount.worker.gpu", "min": 2}]}
    job = lab.farm.submit(
        step("Long", script, action=GRACEFUL, hostRequirements=on_big), queue="Own"
    )
    job.wait_for_line("started")
    (agent := job.host.process).terminate()
    assert agent.wait(timeout=60) == 0
    assert ("saved" in job.log(), job.attempts) == (True, ["INTERRUPTED"])


@pytest.mark.long
def test_removal_waits_for_the_task_and_down_leaves_nothing(lab, keys, first_job):
    command = lab.command("print('started'); await_file('go')", *BARE, "--fleet=small")
    with lab.user.running(*command) as job:
        read_until(job, "started")
        with lab.user.running("cuda-farm", "machine", "remove", "ada") as removal:
            read_until(removal, "Waiting for its task")
            assert lab.machines()["ada"]["state"] == "draining"
            (lab.shared / "go").touch()
            assert "Removed ada." in removal.communicate(timeout=60)[0]
        wait_for(lambda: lab.farm.latest_job("Own").attempts[:1] == ["SUCCEEDED"], what="the task")
    assert list(lab.machines()) == ["big"]

    lab.user.cuda_farm("down", "--yes")
    assert not lab.cloud.roles_anywhere.records
    assert not lab.cloud.state.records["farm"]
