"""`notify`, from farm.yaml to the mail that SNS would send."""

import json
import shlex
import sys
import threading

import pytest
from aws_cdk import App, LegacyStackSynthesizer, Stack

from cuda_farm.constructs import CudaFarm
from cuda_farm.core import aws
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.deploying import MAX_TEMPLATE_BYTES
from cuda_farm.farm.ownership import is_ours
from cuda_farm.store.run import Run
from cuda_farm.store.s3_store import S3Store
from cuda_farm.worker import notify
from tests.farms import Farm, deploy, step
from tests.rehearsal.loopback import LoopbackServer
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import REPOSITORY, Workstation, credential_variables
from tests.templates import EVERYTHING, LAB, config_from, resources, synthesize

ME, YOU = "me@example.com", "you@example.com"
FARM = "stack_name: Mail\nbudget: 100\n"
OPTIONS = "--stack Mail --region us-west-2"
NO_SUCH_HOST = {"amounts": [{"name": "amount.worker.gpu", "min": 64}]}


@pytest.mark.parametrize(
    ("typed", "addresses"),
    [(ME, (ME,)), (f"[{ME}, {YOU}]", (ME, YOU)), (f"{ME}, {YOU}", (ME, YOU)), ("", ()), ("[]", ())],
)
def test_addresses_are_read_as_people_type_them(typed, addresses):
    assert config_from(f"notify: {typed}").notify == addresses


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("true", "notify = true: not an email address"),
        (f"[{ME}, me@example]", "notify = me@example: not an email address"),
        (f"['Me <{ME}>']", "Give the address alone"),
        ("é@example.com", "in ASCII"),
        (f"{'a' * 250}@example.com", "not an email address"),
        (f"[{ME}, ME@example.com]", f"{ME} is listed twice. Keep one."),
        (f"{{email: {ME}}}", "notify: must be a list"),
        (f"[[{ME}]]", "must be text"),
        (" ".join(f"a{n}@example.com" for n in range(11)), "List at most 10"),
    ],
)
def test_a_bad_list_is_refused(typed, problem):
    with pytest.raises(FarmError, match=r"farm\.yaml, line 1: notify") as caught:
        config_from(f"notify: {typed}")
    assert problem in str(caught.value)


def test_it_only_adds_to_the_stack_and_one_statement_to_the_queues_that_run_trials():
    without, with_mail = synthesize(LAB), synthesize(f"{LAB}notify: {ME}")
    granted = []
    for key, role in resources(with_mail, "IAM::Role").items():
        for policy in role.get("Policies", []):
            if policy["PolicyDocument"]["Statement"][-1].get("Sid") == "SendWord":
                policy["PolicyDocument"]["Statement"].pop()
                granted.append(key[:-8])
    assert sorted(granted) == ["CudaQueueRole", "OwnQueueRole"]
    kept = {k: v for k, v in with_mail["Resources"].items() if not k.startswith("Notify")}
    assert kept == without["Resources"]
    assert with_mail["Outputs"].keys() - without["Outputs"].keys() == {"NotifyTopicArn"}


@pytest.mark.parametrize("text", [EVERYTHING, LAB], ids=["all", "lab"])
def test_up_can_send_a_large_farm_with_mail(text):
    template = synthesize(f"{text}notify: [{ME}, {YOU}]")
    assert len(json.dumps(template, separators=(",", ":"))) <= MAX_TEMPLATE_BYTES


def test_up_and_down_know_its_resources_for_ours():
    assert [key for key in synthesize(f"{LAB}notify: {ME}")["Resources"] if not is_ours(key)] == []


def test_the_constructs_keyword_is_checked_and_its_mails_name_the_farm(tmp_path):
    app = App(outdir=str(tmp_path), builtin_cloud_formation_validation=False)
    stack = Stack(app, "Lab", synthesizer=LegacyStackSynthesizer())
    with pytest.raises(FarmError, match="Lab/Bad: notify = me: not an email address"):
        CudaFarm(stack, "Bad", notify=["me"])
    CudaFarm(stack, "Gpu", notify=[ME])
    template = app.synth().get_stack_by_name("Lab").template
    assert [s["Endpoint"] for s in resources(template, "SNS::Subscription").values()] == [ME]
    [mailer] = [f for k, f in resources(template, "Lambda::Function").items() if "Mailer" in k]
    assert " --farm Gpu --region " in mailer["Environment"]["Variables"]["OPTIONS"]["Fn::Join"][1]


@pytest.fixture(scope="module")
def owner(cloud, tmp_path_factory):
    return Workstation(tmp_path_factory.mktemp("owner"), cloud)


@pytest.fixture(scope="module")
def farm(cloud):
    cloud.state.quotas["fleets"] = 20
    farm = deploy(cloud, f"{FARM}notify: [{ME}, {YOU}]")
    cloud.confirm(ME)
    return farm


@pytest.fixture(scope="module")
def other_farm(cloud):
    return deploy(cloud, "stack_name: Quiet")


@pytest.fixture
def waiting(farm):
    """Submits a job that no worker takes."""
    return lambda on=farm, **options: on.submit(
        step("Wait", "true"), targetTaskRunStatus="SUSPENDED", **options
    )


def end(job, status):
    job.cloud.client("deadline").update_job(**job.ids, targetTaskRunStatus=status)


def mail_about(job):
    [mail] = job.cloud.mails(job.ids["jobId"])
    assert mail.to == ME
    return mail


def store_summary(farm, job, **summary):
    home = S3Store.of_queue(farm.bucket, "DeadlineCloud", farm.cloud.client("s3"))
    Run.of_task(home, {"run": job.ids["jobId"]}).write_summary({"format": 2} | summary)


@pytest.mark.long
def test_a_real_runs_mail_has_its_own_status_and_a_command_that_works(farm, owner):
    (owner.home / "fit").mkdir()
    (owner.home / "fit/train.py").write_text("import sys\nsys.exit(int(sys.argv[-1]))")
    (owner.home / "fit/sweep.yaml").write_text("grid: {code: [0, 3]}")
    words = ["run", *OPTIONS.split(), "--name", "two tries", "-p", "SweepFile=sweep.yaml"]
    owner.cuda_farm(*words, "train.py", cwd=owner.home / "fit", expect=3)
    job = farm.latest_job()
    assert job.wait() == "SUCCEEDED"
    mail = mail_about(job)
    assert mail.subject == "[cuda-farm] partial: two tries"
    assert "\n\n1 of 2 trials failed. " in mail.body
    assert "partial" in owner.run(*shlex.split(mail.body.splitlines()[-1]), cwd=owner.home)


@pytest.mark.long
def test_a_job_sends_word_with_the_queues_role_and_its_end_follows(farm):
    code = "from cuda_farm.worker.notify import *; send_word('stalled', 'No progress.'); "
    code += "send_word('held', 'Kept for 30 min.')"
    script = 'PYTHONPATH="$1" "$2" -c "$3"'
    job = farm.submit(step("Tell", script, str(REPOSITORY), sys.executable, code))
    assert job.wait() == "SUCCEEDED"
    job_id = job.ids["jobId"]
    assert {mail.subject: mail.body for mail in farm.cloud.mails(job_id)} == {
        f"[cuda-farm] {status}: Test": f"Run:    Test\nStatus: {status}\nJob:    {job_id}\n\n"
        f"{text}To see more:\n  cuda-farm {command}\n"
        for status, text, command in (
            ("stalled", "No progress.\n\n", f"stack {job_id} {OPTIONS}"),
            ("held", "Kept for 30 min.\n\n", f"exec {job_id} {OPTIONS} -- COMMAND"),
            ("succeeded", "", f"show {job_id} {OPTIONS}"),
        )
    }


def test_a_job_whose_worker_is_lost_for_good_is_told_as_failed(farm):
    job = farm.submit(step("Long", "sleep 600"))
    wait_for(lambda: job.status == "RUNNING", what="the agent's report")
    job.host.power_off()
    assert job.wait() == "FAILED"
    assert mail_about(job).subject == "[cuda-farm] failed: Test"


@pytest.mark.parametrize("queue", ["Cuda", "Build"])
def test_a_job_that_never_had_a_worker_is_told_once(waiting, queue):
    job = waiting(queue=queue)
    assert job.cloud.mails(job.ids["jobId"]) == []
    end(job, "CANCELED")
    assert mail_about(job).subject == "[cuda-farm] cancelled: Test"


def test_a_job_that_no_fleet_fits_is_told_though_its_status_never_changes(farm):
    job = farm.submit(step("Huge", "true", hostRequirements=NO_SUCH_HOST))
    assert "Status: failed" in mail_about(job).body
    assert "No fleet of its queue meets its requirements." in mail_about(job).body


@pytest.mark.parametrize(
    ("service", "status", "reason", "told"),
    [
        ("SUCCEEDED", "stopped", "The time limit passed with the run unfinished.", "stopped"),
        ("SUCCEEDED", "stopped", "The cost cap was reached at $5.", "stopped at its cost cap"),
        ("FAILED", "diverged", 'It diverged: "é\\loss" stopped being finite.', "diverged"),
        ("FAILED", "succeeded", "", "failed"),
    ],
)
def test_the_status_is_the_summarys_however_large(farm, waiting, service, status, reason, told):
    job = waiting()
    trials = [{"status": "failed", "reason": "x" * 1000}] * 1000
    store_summary(farm, job, status=status, reason=reason, trials=trials)
    end(job, service)
    mail = mail_about(job)
    assert mail.subject == f"[cuda-farm] {told}: Test"
    assert f"Job:    {job.ids['jobId']}\n\n{reason}" in mail.body


def test_no_name_or_reason_makes_a_mail_fail(farm, waiting):
    job = waiting(nameOverride="Été\u2028学習 {0} " + "n" * 110)
    store_summary(farm, job, status="failed", reason="a\nb\x1b\ud83d" + "é" * 300_000)
    end(job, "FAILED")
    mail = mail_about(job)
    assert mail.subject == f"[cuda-farm] failed: Ete ?? {{0}} {'n' * 65}..."
    assert "Run:    Été 学習 {0} nnn" in mail.body
    assert "\n\na b ééé" in mail.body


def test_failed_lookups_neither_stop_a_mail_nor_claim_success(cloud, farm, waiting):
    job = waiting()
    assert cloud.mails(job.ids["jobId"]) == []
    store_summary(farm, job)
    cloud.api.fail_next("GetJob", "AccessDeniedException")
    end(job, "SUCCEEDED")
    mail = mail_about(job)
    assert mail.subject == f"[cuda-farm] ended: {job.ids['jobId']}"
    assert "Its summary couldn't be read" in mail.body


@pytest.fixture
def as_job(cloud, monkeypatch):
    """Gives this process a job's variables, and the role of the CUDA queue of `farm`."""

    def enter(farm, ids):
        role = cloud.client("deadline").assume_queue_role_for_user(**farm.ids())
        variables = cloud.environment | credential_variables(role["credentials"])
        variables |= {f"DEADLINE_{name[:-2].upper()}_ID": value for name, value in ids.items()}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
        aws.client.cache_clear()

    yield enter
    aws.client.cache_clear()


def test_another_farm_mails_nothing_and_its_jobs_are_not_troubled(
    cloud, other_farm, waiting, as_job, capsys
):
    job = waiting(on=other_farm)
    as_job(other_farm, job.ids)
    notify.send_word("stalled", "No progress.")
    end(job, "CANCELED")
    assert cloud.mails(job.ids["jobId"]) == []
    assert capsys.readouterr().out == ""


def test_a_job_may_put_only_its_own_farms_events(farm, other_farm):
    entry = {"Source": notify.event_source(other_farm.outputs["FarmId"]), "Detail": "{}"}
    with pytest.raises(Exception, match="AccessDenied"):
        farm.as_queue("Cuda", "events").put_events(Entries=[entry | {"DetailType": "Any"}])


def test_a_job_cannot_choose_the_command_in_a_mail(cloud, farm, waiting, as_job):
    ids = waiting().ids
    for job_id in (f"{ids['jobId']}; echo more", ids["jobId"]):
        as_job(farm, ids | {"jobId": job_id})
        notify.send_word("stalled", "One line.\nTo see more:")
    [mail] = cloud.mails(ids["jobId"])
    assert "\nOne line. To see more:\n" in mail.body


def test_word_that_cannot_be_sent_is_logged_and_off_the_farm_none_is_tried(
    farm, waiting, as_job, monkeypatch, capsys
):
    as_job(farm, waiting().ids)
    monkeypatch.setenv("AWS_PROFILE", "absent")
    notify.send_word("held", "Kept.")
    assert "No mail could be sent about this: The config profile" in capsys.readouterr().out

    monkeypatch.delenv("DEADLINE_JOB_ID")  # off the farm
    notify.send_word("held", "Kept.")
    assert capsys.readouterr().out == ""


def test_word_that_gets_no_answer_is_not_waited_for(farm, waiting, as_job, monkeypatch):
    asked, released, answered = (threading.Event() for _ in range(3))

    def answer_late(request):
        asked.set()
        released.wait(60)
        answered.set()
        return 200, {}, b'{"Entries": [{"EventId": "1"}]}'

    as_job(farm, waiting().ids)
    monkeypatch.setattr(notify, "WAIT_SECONDS", 0.01)
    with LoopbackServer(answer_late) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_EVENTBRIDGE", server.url)
        notify.send_word("stalled", "No progress.")
        assert asked.wait(60)
        assert not answered.is_set()
        released.set()


def test_a_budget_is_told_when_nearly_and_wholly_spent(cloud, farm):
    farm.spend(8.9, "Build")
    assert cloud.mails("budget") == []
    farm.spend(10, "Build")
    assert sorted(mail.subject for mail in cloud.mails("budget")) == [
        f"[cuda-farm] {percent}% of the build queue's budget is spent" for percent in (100, 90)
    ]


@pytest.mark.long
def test_up_changes_the_addresses_and_names_the_unconfirmed(cloud, farm, owner, waiting):
    def mailed():
        end(job := waiting(), "CANCELED")
        return [mail.to for mail in cloud.mails(job.ids["jobId"])]

    # With these, the YAML that cdk would send is too long for an account that isn't bootstrapped.
    fleets = "fleets: {cuda: {}, a: {}, b: {}, c: {}, d: {}}\ntags: {team: vision, lab: one}\n"
    owner.configure(f"{FARM}{fleets}notify: [new@example.com, {ME}]")
    output = owner.cuda_farm("up", "--skip-doctor")
    assert output.count("To get mail at new@example.com, follow the link") == 1
    cloud.confirm("new@example.com")
    cloud.confirm(YOU)
    assert sorted(mailed()) == [ME, "new@example.com"]

    owner.configure(FARM)
    assert "mail" not in owner.cuda_farm("up", "--skip-doctor").split("The default farm")[1]
    assert mailed() == []
    assert Farm.of(cloud, "Mail").outputs.keys() == farm.outputs.keys() - {"NotifyTopicArn"}
    assert cloud.client("sns").list_topics()["Topics"] == []
