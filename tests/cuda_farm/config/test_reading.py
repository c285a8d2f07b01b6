import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from cuda_farm.config import (
    BudgetConfig,
    FarmConfig,
    FleetConfig,
    MonitorConfig,
    config_warnings,
    load_config,
)
from tests.rehearsal.workstation import REPOSITORY
from tests.templates import config_from


def test_an_empty_or_absent_file_gives_the_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config() == config_from("") == config_from("# nothing\n") == FarmConfig()


def test_every_commented_example_in_the_shipped_file_is_valid():
    text = (REPOSITORY / "farm.yaml").read_text()
    config = config_from(re.sub(r"(?m)^( *)# (?= *\w+:)", r"\1", text))
    assert list(config.fleets) == ["cuda", "big", "cpu", "lab"]
    assert config.monitor.subdomain == "my-team"


@pytest.mark.parametrize("section", [FarmConfig, FleetConfig, BudgetConfig, MonitorConfig])
def test_every_key_is_documented(section):
    manual = (REPOSITORY / "docs/reference/farm-yaml.md").read_text()
    assert [key for key in section.keys() if f"`{key}`" not in manual] == []  # noqa: SIM118


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("bucket: s3://my-bucket/", "bucket: my-bucket"),
        ("bucket: arn:aws:s3:::My-Bucket", "bucket: my-bucket"),
        ("region: US-West-2", "region: us-west-2"),
        ("conda_channels: a b, c", "conda_channels: [a, b, c]"),
        ("data: s3://abc/my scans/*", "data: [abc/my scans]"),
        ("bucket:\nfleets:\n  cuda:\n", ""),
        ("data: s3://abc/x, s3://def/y", "data: [abc/x, def/y]"),
        ("expire_job_files_days: Never", ""),
        ("budget: $200", "budget: {usd: 2e2}"),
        ("budget: {usd: 5, until: 31 March 2027}", "budget: {usd: 5, until: 2027-03-31}"),
        ("budget: {usd: 5, from: 2027/1/5}", "budget: {usd: 5, from: 2027-01-05T01:00+01:00}"),
        ("fleets: {a: {gpus: L4, market: On-Demand}}", "fleets: {a: {gpus: [l4]}}"),
        ("fleets: {a: {gpus: [NVIDIA L4, l4]}}", "fleets: {a: {gpus: [l4]}}"),
        ("fleets: {a: {gpus: 'RTX PRO 4500,T4'}}", "fleets: {a: {gpus: [rtx-pro-4500, t4]}}"),
        ("fleets: {a: {gpus: none}}", "fleets: {a: {gpus: []}}"),
        ("fleets: {a: {driver: 580}}", "fleets: {a: {driver: 'grid:r580'}}"),
        ("fleets: {a: {max_workers: '010'}}", "fleets: {a: {max_workers: 10.0}}"),
    ],
)
def test_other_spellings_are_understood(typed, clean):
    assert config_from(typed).model_dump() == config_from(clean).model_dump()


def test_text_that_looks_like_another_type_stays_text():
    config = config_from("name: no\ntags: {year: 2027, on: 1.10}")
    assert (config.name, config.tags) == ("no", {"year": "2027", "on": "1.10"})


def test_a_budget_includes_its_last_day_and_is_split_between_the_queues():
    budget = config_from("budget: {usd: 200, until: 2027-03-31}").budget
    assert budget.until == datetime(2027, 3, 31, 23, 59, 59, tzinfo=UTC)
    assert budget.usd_by_queue == {"cuda": 180, "build": 20}
    assert config_from("budget: {usd: 200, build_usd: 5}").budget.usd_by_queue["cuda"] == 195


def test_a_host_script_is_found_beside_the_file_and_gets_unix_line_ends(tmp_path):
    (tmp_path / "set up.sh").write_bytes("#!/bin/bash\r\necho é\r\n".encode("utf-8-sig"))
    Path(tmp_path, "farm.yaml").write_text("fleets: {a: {host_script: set up.sh}}")
    assert load_config(tmp_path / "farm.yaml").fleets["a"].host_script == "#!/bin/bash\necho é\n"


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("fleets: {a: {min_workers: 1}}", "fleets.a.min_workers = 1: these workers are billed"),
        ("fleets: {a: {standby_workers: 1}}", "fleets.a.standby_workers = 1"),
        ("fleets: {a: {idle_minutes: 120}}", "fleets.a.idle_minutes = 120"),
        ("fleets: {a: {disk_gib: 4000}}", "fleets.a.disk_gib = 4000"),
        ("fleets: {a: {cache_volume_gib: 100}}", "fleets.a.cache_volume_gib = 100"),
        ("fleets: {a: {max_workers: 0}}", "fleets.a.max_workers = 0"),
        ("fleets: {a: {gpus_per_worker: 8}}", "budget: none is set, and up to 8 GPUs"),
        ("fleets: {a, b, c, d, e, f}", "fleets: 6 is above the default quota"),
        ("budget: {usd: 9, until: 2026-12-31}", "budget.until = 2026-12-31: it has ended"),
        ("budget: {usd: 9, from: 2027-02-01}", "budget.from = 2027-02-01: no job will run"),
        ("fleets: {a: {gpus: []}}", "fleets: no GPU fleet serves the cuda queue"),
        ("region: ap-southeast-1", "fleets.cuda.gpus = [a10g, l4]: EC2 lists none"),
    ],
)
def test_costly_or_useless_settings_draw_one_warning(text, warning):
    [found] = config_warnings(config_from(text), now=datetime(2027, 1, 1, tzinfo=UTC))
    assert found.startswith(warning)


def test_the_defaults_draw_no_warning():
    assert config_warnings(FarmConfig(), region="us-west-2") == []
