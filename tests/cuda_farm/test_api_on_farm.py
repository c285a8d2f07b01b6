"""The Python API and --json, in the rehearsal cloud."""

import json
import subprocess
import sys

import pytest

from tests.farms import GRACEFUL, SAVES_ON_SIGTERM, deploy, path_parameter, step, write_bundle

FIVE_LINES = """\
import cuda_farm

job = cuda_farm.Farm().run("gpu_test")
result = job.wait()
print(result.status, "GPU 0: NVIDIA A10G" in job.logs())
"""
THREADS = """\
import asyncio, os, signal
from concurrent.futures import ThreadPoolExecutor
import cuda_farm

def refuse(*_): raise AssertionError("It installed a handler.")

async def cell():
    signal.signal, before = refuse, dict(os.environ)
    farms = {"a": cuda_farm.Farm(), "b": cuda_farm.Farm(stack="Second", profile="default")}
    def run(word):
        return farms[word[0]].run("write", parameters={"Word": word}, gpus=int(word[1])).wait()
    with ThreadPoolExecutor() as pool:
        for result in pool.map(run, ("a1", "a0", "b1")):
            print(result.status, (result.output / "word").read_text().strip())
    assert dict(os.environ) == before

asyncio.new_event_loop().run_until_complete(cell())
"""
CANCEL = """\
import time, cuda_farm
farm = cuda_farm.Farm()
job = farm.run("long", output="out")
while "started" not in job.logs(): time.sleep(0.2)
assert farm.jobs()[0].id == farm.job("out").id == farm.job(job.id[:10]).id == job.id
farm.job(job.id).cancel()
print(job.wait().status, job.status, job.logs(tail=1), end="")
try:
    cuda_farm.Farm(profile="absent")
except cuda_farm.FarmError as error:
    print(error)
"""
OUTPUT = path_parameter("OutputDir", "OUT")


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud, "fleets: {cuda: {}, cpu: {gpus: []}}")


def write_word_bundle(user):
    script = 'mkdir -p "$1"; echo "$2 ${REHEARSAL_GPUS:-cpu}" > "$1/word"'
    words = step("Write", script, "{{Param.OutputDir}}", "{{Param.Word}}")
    write_bundle(
        user.project / "write", words, parameters=[OUTPUT, {"name": "Word", "type": "STRING"}]
    )


@pytest.mark.long
def test_the_main_job_in_five_lines_prints_nothing_else(farm, user):
    assert user.run(sys.executable, "-c", FIVE_LINES) == "succeeded True\n"


@pytest.mark.long
def test_threads_run_jobs_on_two_farms_at_once(cloud, farm, user):
    deploy(cloud, "stack_name: Second\nfleets: {cuda: {gpus: [t4]}}")
    (user.home / ".aws").mkdir()
    keys = "[default]\naws_access_key_id = test\naws_secret_access_key = test\n"
    (user.home / ".aws/credentials").write_text(keys)
    write_word_bundle(user)
    output = user.run(sys.executable, "-c", THREADS)
    assert output == "succeeded a1 a10g\nsucceeded a0 cpu\nsucceeded b1 t4\n"


@pytest.mark.long
def test_a_running_job_is_found_and_cancelled_and_mistakes_raise(farm, user):
    long = step("Long", SAVES_ON_SIGTERM, action=GRACEFUL)
    write_bundle(user.project / "long", long, parameters=[OUTPUT])
    ending, mistake = user.run(sys.executable, "-c", CANCEL).splitlines()
    assert ending.startswith("cancelled cancelled ")
    assert mistake.startswith("The config profile (absent) could not be found.")


@pytest.mark.long
def test_run_and_follow_print_one_json_document(farm, user):
    def document(*arguments):
        with user.start("cuda-farm", *arguments, "--json", stderr=subprocess.PIPE) as process:
            output, rest = process.communicate()
        assert rest.startswith("Farm: CudaFarm in us-west-2\n")
        return json.loads(output)

    write_word_bundle(user)
    started = document("run", "write", "-p", "Word=x", "--detach", "--output", "out")
    assert started["output"] == str(user.project / "out")
    ended = document("follow", "out")
    assert (ended["id"], ended["status"]) == (started["id"], "succeeded")
    assert (ended["metrics"], ended["trials"], ended["output"]) == ({}, [], started["output"])
