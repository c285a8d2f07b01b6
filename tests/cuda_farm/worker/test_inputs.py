"""Requirements, data from S3 and secrets."""

import json

import pytest

from tests.cuda_farm.worker.jobs import Job
from tests.projects import write_wheel
from tests.rehearsal.loopback import LoopbackServer
from tests.rehearsal.processes import wait_for

OFFLINE = {"PIP_NO_INDEX": "1"}


@pytest.mark.long
def test_a_package_is_downloaded_once_and_a_killed_install_is_not_reused(tmp_path):
    wheel, asked = write_wheel(tmp_path, "1.0"), []

    def serve(request):
        if not request.target.endswith(".whl"):
            return 200, {"Content-Type": "text/html"}, f'<a href="{wheel.name}">x</a>'.encode()
        asked.append(request)
        if len(asked) == 1:
            process.kill()
            return None
        return 200, {"Cache-Control": "max-age=600"}, wheel.read_bytes()

    def again(name):
        job.output = tmp_path / name
        return job.resumed(Resume="").run()

    with LoopbackServer(serve) as index:
        env = OFFLINE | {"PIP_FIND_LINKS": index.url}
        requirements = tmp_path / "requirements.txt"
        requirements.write_bytes("# é\r\n-r more.txt\r\n".encode("utf-8-sig"))
        (tmp_path / "more.txt").write_text("tiny")
        script = "import tiny, psutil; tell(version=tiny.VERSION)"
        job = Job(tmp_path, script, env=env, Requirements=requirements)
        process = job.start()
        job.wait(process, expect=-9)
        wait_for(lambda: not job.processes(), what="uv to go")
        assert again("second").facts() == {"version": "1.0"}
        before = len(asked)
        assert again("third").facts() == {"version": "1.0"}
        assert len(asked) == before
        (tmp_path / "more.txt").write_text("tiny==2")
        assert "No matching distribution found for tiny==2" in again("fourth").summary["reason"]


@pytest.mark.long
def test_data_is_fetched_once_and_then_kept_current(tmp_path, bucket):
    def put(key, text):
        bucket.s3.put_object(Bucket=bucket.name, Key=key, Body=text.encode())

    def seen(job_id, uri="scans/"):
        bucket.door.passed.clear()
        job = Job(tmp_path, script, env=bucket.job(job_id), DataUri=f"s3://{bucket.name}/{uri}")
        fetched = job.run().summary["reason"] or job.facts()
        return fetched, sum(m == "GET" and "/scans/" in t for m, t in bucket.door.passed)

    script = """
    data = Path(os.environ["DATA_DIR"])
    tell(**{str(p.relative_to(data)): p.read_text() for p in data.rglob("*") if p.is_file()})
    """
    for key in ("scans/a", "scans/d é/b", "scans/d é/", "scans-private/c"):
        put(key, "1")
    assert seen("job-1") == ({"a": "1", "d é/b": "1"}, 2)
    assert seen("job-2")[1] == 0
    put("scans/a", "2")
    bucket.s3.delete_object(Bucket=bucket.name, Key="scans/d é/b")
    assert seen("job-3") == ({"a": "2"}, 1)
    assert seen("job-4", "scans/a")[0] == {"a": "2"}
    assert "there is nothing there" in seen("job-5", "scan")[0]


def test_a_secret_reaches_the_program_and_nothing_else(tmp_path, cloud, bucket):
    value = json.dumps({"user": "bob", "key": "hunter2-hunter2"}, indent=1)
    cloud.client("secretsmanager").create_secret(Name="login", SecretString=value)
    script = """
    secret = os.environ["LOGIN"]
    metrics(length=len(secret))
    print(secret, os.environ, "x" * 70_000 + secret)
    print("hunter2-", end=""); time.sleep(0.2); print("hunter2")
    raise ValueError(json.loads(secret)["key"])
    """
    job = Job(tmp_path, script, env=bucket.job(), Secrets="LOGIN=login").run()
    assert job.trials["main"]["metrics"] == {"length": len(value)}
    assert job.summary["reason"].endswith("ValueError: [secret]")
    files = [path.read_text() for path in job.output.rglob("*") if path.is_file()]
    assert "hunter2" not in "".join([job.log, *files])


def test_a_missing_secret_is_refused(tmp_path, bucket):
    job = Job(tmp_path, "", env=bucket.job(), Secrets="KEY=absent").run()
    assert job.summary["reason"].startswith("The secret for KEY: ")


def test_only_a_first_line_with_a_windows_end_stops_a_script(tmp_path):
    for name, content, reason in (
        ("windows", b"#!/bin/sh\r\ntrue", "./go.sh has Windows line ends. Save it with LF."),
        ("bare", b"true", ""),
        ("payload", b"#!/bin/sh\nexit\n\r\n", ""),
    ):
        (tmp_path / name).mkdir()
        job = Job(tmp_path / name, "", Command="./go.sh")
        (job.code / "go.sh").write_bytes(content)
        assert job.run().summary["reason"] == reason


@pytest.mark.long
def test_changed_data_in_s3_makes_a_finished_run_run_again(tmp_path, bucket):
    def log_of(job_id, **resume):
        uri = f"s3://{bucket.name}/words"
        job = Job(tmp_path / job_id, "print('trained')", env=bucket.job(job_id), DataUri=uri)
        job.parameters |= resume
        return job.run().log

    bucket.s3.put_object(Bucket=bucket.name, Key="words/a", Body=b"1")
    log_of("job-a")
    assert "Nothing is left to run" in log_of("job-b", Resume="job-a")
    bucket.s3.put_object(Bucket=bucket.name, Key="words/a", Body=b"2")
    assert "the data. Trials that had finished run again" in (
        log := log_of("job-c", Resume="job-b")
    )
    assert "trained" in log
