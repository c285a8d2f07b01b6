"""Placeholders, and paths that have moved, wherever a job's text may hold them."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuda_farm.core.contents import hash_of_listing, listing_of
from cuda_farm.core.layout import OUTSIDE
from tests.cuda_farm.worker.jobs import Job
from tests.projects import write_files
from tests.trial_words import fill


@given(st.text(" '\"\\$`;*{}a\n!#"))
def test_a_value_stays_text_in_a_line_for_the_shell(text):
    line = """printf '%s|' {v} "a'{v}" '"{v}' \\'{v}"""
    words = fill(["bash", "-e", "-o", "pipefail", "-c", line], {}, {"v": text})
    assert subprocess.check_output(words, text=True) == f"{text}|a'{text}|\"{text}|'{text}|"


def test_only_a_whole_path_is_replaced():
    words = ["/a/b", "x=/a/b/c", "[/a/b,/a/bc]", "/z/a/b", "s3://a/b", "/a/b.txt", "/a/b/d/e"]
    assert fill(words, {}, {"v": "/a/b"}, paths={"/a/b": "/1", "/a/b/d": "/2"}) == [
        *("/1", "x=/1/c", "[/1,/a/bc]", "/z/a/b", "s3://a/b", "/a/b.txt", "/2/e", "--v", "/1")
    ]


def test_variables_values_and_resume_arguments_are_filled_too(tmp_path):
    script = """
    (CKPT / "state").write_text("1")
    tell(argv=sys.argv[1:], rate=os.environ["RATE"], is_out=os.environ["TO"] == f"{OUT}/a")
    """
    sweep = "grid: {lr: [0.1], file: ['{checkpoint}/a']}"
    variables = "RATE={lr} TO={output}/a"
    job = Job(tmp_path, script, sweep=sweep, Variables=variables, OnResume="--again {lr}").run()
    facts = job.resumed(Variables=f"{variables} MORE=1").run().facts("trial-001")
    assert (facts["rate"], facts["is_out"]) == ("0.1", True)
    assert facts["argv"][0::2] == ["--file", "--again"]
    assert facts["argv"][1].endswith("/checkpoint/a")
    assert facts["argv"][3] == "0.1"


def job_that_names(tmp_path, in_place, *, place=f"{OUTSIDE}/0/scans", listing=""):
    script = "print('read', Path(sys.argv[1], 'a').read_text()); Path(sys.argv[1], 'new').touch()"
    path = str(tmp_path / "scans")
    named = {"texts": [path], "at_home": path, "role": "input"}
    named |= {"place": place, "in_place": in_place, "listing": listing}
    (more := tmp_path / "more.json").write_text(json.dumps({"NamedPaths": json.dumps([named])}))
    job = Job(tmp_path, script, Command=f"python train.py '{path}'", MoreParameters=more)
    if in_place != "always":
        write_files(job.code / place, {"a": "sent"})
    return job


@pytest.mark.parametrize(
    ("in_place", "expected"),
    [("if same", "own"), ("if same", "sent"), ("if there", "own"), ("never", "sent")],
)
def test_a_host_uses_its_own_only_where_it_may_and_what_is_written_comes_back(
    tmp_path, in_place, expected
):
    own = write_files(tmp_path / "scans", {"a": "own"})
    listing = hash_of_listing(listing_of(own)) if expected == "own" else "another"
    job = job_that_names(tmp_path, in_place, listing=listing).run()
    assert f"read {expected}" in job.log
    assert [path.name for path in job.file("scans").iterdir()] == ["new"]
    assert (own / "new").exists() == (expected == "own")


def test_a_large_folder_of_the_project_is_linked(tmp_path):
    write_files(tmp_path / "scans", {"a": "own"})
    job = job_that_names(tmp_path, "always", place="data/scans")
    (job.code / "data").mkdir()
    job.parameters["Command"] = "python train.py data/scans"
    assert "read own" in job.run().log
    assert "Links that lead out" not in job.log
    assert job.file("scans/new").exists()


def test_a_machine_that_lacks_what_was_not_sent_fails_before_training(tmp_path):
    job = job_that_names(tmp_path, "always").run()
    assert f"send it with --include {tmp_path / 'scans'}" in job.summary["reason"]
