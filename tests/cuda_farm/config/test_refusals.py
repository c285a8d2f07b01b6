import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuda_farm.config import BudgetConfig, FarmConfig, FleetConfig, MonitorConfig, load_config
from cuda_farm.core.errors import FarmError
from tests.templates import config_from


def refusal(text):
    with pytest.raises(FarmError) as caught:
        config_from(text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("settings", "what", "fix"),
    [
        ("max_worker: 2", "max_worker = 2: unknown key", "Did you mean max_workers?"),
        ("GPUs: [l4]", "GPUs = [l4]: unknown key", "Did you mean gpus?"),
        ("bucket: abc", "bucket = abc: unknown key", "at the top level"),
        ("gpus: [l4, a10]", "gpus = a10: not a chip", "Did you mean a10g?"),
        ("gpus: h100", "gpus = h100: not a chip", "t4, a10g, l4"),
        ("market: wait-and-save", "market = wait-and-save: this market has no GPUs", "Use spot"),
        ("min_workers: 3", "min_workers = 3: above max_workers, which is 1", "raise max_workers"),
        ("min_vcpus: 9, max_vcpus: 8", "min_vcpus = 9: above max_vcpus", "Lower it"),
        ("min_ram_gib: 64, max_ram_gib: 32", "min_ram_gib = 64: above max_ram_gib", "Lower it"),
        ("gpus_per_worker: 2", "gpus_per_worker = 2: no a10g instance", "Use 1, 4 or 8, or set"),
        ("gpus_per_worker: 8, max_vcpus: 16", "max_vcpus = 16: no instance with 8 x a10g", "192"),
        ("gpus: [t4], min_ram_gib: 512", "min_ram_gib = 512: no instance", "64 with 256 GiB"),
        ("gpus: [], min_vcpus: 500", "min_vcpus = 500: no CPU instance", "128 or 192"),
        ("gpu_memory_gib: 141", "gpu_memory_gib = 141: the largest chip has 96", "gpus_per_worker"),
        ("gpu_memory_gib: 40, gpus: [l4]", "gpu_memory_gib = 40", "Keep one"),
        ("gpus: [rtx-pro-4500], driver: r580", "driver = r580: rtx-pro-4500 takes only", "Remove"),
        ("gpus: [], gpus_per_worker: 4", "gpus_per_worker = 4: has no effect", "a chip"),
        ("gpus: ", "gpus: blank", "[] for no GPU"),
        ("gpus_per_worker: 0", "gpus_per_worker = 0", "`gpus: []`"),
        ("disk_gib: 300GB", "disk_gib = 300GB: not a number", "no unit"),
        ("disk_iops: 100", "disk_iops = 100: too small", "at least 3,000"),
        ("disk_throughput_mib: 1000", "disk_throughput_mib = 1000: needs disk_iops", "4000"),
        ("max_workers: 1.5", "max_workers = 1.5: not a whole number", "Round"),
        ("queues: [gpu]", "queues = gpu: not a queue", "cuda, build"),
        ("queues: []", "queues = []: this fleet would serve no queue", "Use cuda"),
        (
            "market: on-premises",
            "market = on-premises: say what these machines have",
            "`gpus: []` for none",
        ),
        ("market: On-Premises, gpus: [l4]", "gpus = [l4]: names AWS's chips", "`gpu_memory_gib`"),
        ("market: on-premises, gpus: [], disk_gib: 99", "disk_gib = 99: has no", "min_vcpus"),
        ("host_script: absent.sh", "host_script = absent.sh: can't read", "`host_script: |`"),
    ],
)
def test_a_bad_fleet_names_file_line_key_value_and_fix(settings, what, fix):
    message = refusal(f"fleets:\n  mine: {{{settings}}}")
    assert f"farm.yaml, line 2: fleets.mine.{what}" in message
    assert fix in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("text", "what", "fix"),
    [
        ("buget: 5", "buget = 5: unknown key", "Did you mean budget?"),
        ("max_workers: 5", "max_workers = 5: unknown key", "under a fleet"),
        ("region: us-west-1", "region = us-west-1: not a region with", "Did you mean us-west-2?"),
        ("bucket: s3://abc/folder", "bucket = s3://abc/folder: not a bucket name", "no folder"),
        ("bucket: my..bucket", "bucket = my..bucket: not a bucket name", "such as my-bucket"),
        ("bucket: 10.0.0.1", "bucket = 10.0.0.1: not a bucket name", "such as my-bucket"),
        ("stack_name: my farm", "stack_name = my farm", "hyphens"),
        ("fleets: {a: {queues: cuda}}", "fleets: the build queue has no fleet", "Add build"),
        ("fleets: {}", "fleets: the cuda queue has no fleet", "add a fleet"),
        ("fleets: [a]", "fleets = [a]: must hold", "indented"),
        ("fleets: {a-b, AB}", "fleets.AB: differs from a-b only in case", "Rename"),
        ("fleets: {my fleet}", "fleets.my fleet: name a fleet with", "`name` key"),
        (
            "budget: {usd: 9, from: 2027-03-01, until: 2027-02-01}",
            "budget.until = 2027-02-01: the budget ends before it starts",
            "later than `from`",
        ),
        ("budget: {usd: 9, until: 01/02/2027}", "budget.until = 01/02/2027", "year-month-day"),
        ("budget: {until: 2027-01-01}", "budget.usd: missing", "Add it"),
        ("budget: {usd: 9, build_usd: 9}", "budget.build_usd = 9", "Lower it"),
        ("data: [s3://abc/a*]", "data = s3://abc/a*: not an S3 address", "s3://bucket/folder"),
        ("{bucket: abc, data: s3://abc}", "data = s3://abc: s3://abc would let", "abc/datasets"),
        ("conda_channels: ['a\"b']", 'conda_channels = a"b: not a channel', "a name or a URL"),
        ("name: '{{resolve:ssm:x}}'", "name = {{resolve:ssm:x}}: CDK or Cloud", "Remove"),
        ("tags: {'aws:x': y}", "tags.aws:x = y: a tag's name", "can't start with aws:"),
        ("{bucket: abc, expire_job_files_days: 9}", "expire_job_files_days = 9", "lifecycle rule"),
    ],
)
def test_a_bad_farm_names_file_line_key_value_and_fix(text, what, fix):
    message = refusal(text)
    assert f"farm.yaml, line 1: {what}" in message
    assert fix in message


def test_all_problems_come_in_one_message():
    lines = refusal("nme: x\nfleets:\n  a:\n    gpus: [h100]\n    market: cheap\n").splitlines()
    assert sorted(line.split(": ")[0][-6:] for line in lines) == ["line 1", "line 4", "line 5"]


def test_more_access_than_a_role_holds_is_refused():
    paths = [f"s3://bucket-{number}/folder" for number in range(40)]
    assert "more than fits in an IAM role" in refusal(f"data: {paths}")


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(FarmError, match=r"other\.yaml: can't be read"):
        load_config(tmp_path / "other.yaml")


VALUES = st.recursive(
    st.sampled_from(
        [None, "", "0", "1", "-1", "1e400", "nan", "l4", "2027-01-01", "a\0", "~x", "é"]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)


def section(model):
    return st.dictionaries(st.sampled_from(model.keys()), VALUES, max_size=3)


@given(
    VALUES
    | section(FarmConfig)
    | st.fixed_dictionaries({"fleets": st.fixed_dictionaries({"a": section(FleetConfig)})})
    | st.fixed_dictionaries({"budget": section(BudgetConfig)})
    | st.fixed_dictionaries({"monitor": section(MonitorConfig)})
)
def test_any_file_is_read_or_refused_in_our_own_words(data):
    try:
        outcome = config_from(json.dumps(data))
    except FarmError as error:
        outcome = str(error)
    assert isinstance(outcome, FarmConfig) or "Input should" not in outcome
