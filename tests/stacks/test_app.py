"""The app under the real cdk command, with no credentials."""

import pytest
import yaml

from tests.templates import EVERYTHING

TEMPLATE_BODY_LIMIT = 51_200


@pytest.mark.long
def test_a_five_fleet_farm_is_valid_and_needs_no_bootstrap(laptop):
    (laptop.project / "big.yaml").write_text(EVERYTHING)
    with (laptop.home / "errors").open("w") as errors:
        # cdk prints the YAML that it would send.
        body = laptop.run(
            "cdk", "synth", "-c", "config=big.yaml", env={"CDK_VALIDATION": "true"}, stderr=errors
        )
    assert len(body.encode()) < TEMPLATE_BODY_LIMIT
    assert set(yaml.safe_load(body)) == {"Description", "Resources", "Outputs"}
    assert "bootstrap" not in (laptop.project / "cdk.out/manifest.json").read_text().lower()
    printed = (laptop.home / "errors").read_text()
    assert "fleets.cuda.standby_workers = 1: these workers are billed" in printed
    assert "CloudFormation-Validate" not in printed


@pytest.mark.long
def test_three_fleets_with_mail_need_no_bootstrap_either(laptop):
    addresses = ", ".join(f"someone.{number}@example.com" for number in range(10))
    fleets = "{cuda: {}, big: {gpus: [l40s]}, cpu: {gpus: []}}"
    laptop.configure(f"notify: [{addresses}]\nfleets: {fleets}\nbudget: 200")
    with (laptop.home / "errors").open("w") as errors:
        body = laptop.run("cdk", "synth", stderr=errors)
    assert "someone.9@example.com" in body
    assert len(body.encode()) < TEMPLATE_BODY_LIMIT


@pytest.mark.long
def test_a_bad_file_fails_synthesis_with_no_traceback(laptop):
    laptop.configure("fleets:\n  cuda:\n    gpus: [h100]\n")
    output = laptop.run("cdk", "synth", expect=1)
    assert output.startswith("farm.yaml, line 3: fleets.cuda.gpus = h100: not a chip")
    assert "Traceback" not in output


@pytest.mark.long
def test_the_profiles_region_is_checked_unless_the_file_names_one(laptop):
    elsewhere = {"AWS_REGION": "sa-east-1"}
    output = laptop.run("cdk", "synth", env=elsewhere, expect=1)
    assert "region = sa-east-1, which has no Deadline Cloud. Set `region` in farm.yaml" in output
    laptop.configure("region: eu-central-1")
    laptop.run("cdk", "synth", "--quiet", env=elsewhere)
    assert "/eu-central-1" in (laptop.project / "cdk.out/manifest.json").read_text()
