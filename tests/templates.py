"""Synthesizes the stacks in this process, from the text of a farm.yaml."""

import functools
import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

from cuda_farm.config import load_config
from cuda_farm.config.names import AUTHORITY_CONTEXT
from cuda_farm.farm.machines.authority import Authority

EVERYTHING = """
name: Équipe vision
stack_name: Everything
expire_job_files_days: 90
fleets:
  cuda: {max_workers: 2, market: spot, idle_minutes: 10, standby_workers: 1}
  big: {gpu_memory_gib: 40, queues: [cuda], cache_volume_gib: 200}
  eight: {gpus_per_worker: 8, driver: "grid:r580"}
  small:
    gpus: [t4]
    host_script: |
      #!/bin/bash
      dnf install -y "${PACKAGE:-git-lfs}"
  cpu: {gpus: [], market: wait-and-save, min_vcpus: 32, max_ram_gib: 128}
budget: {usd: 200, from: 2024-06-01, until: 2090-03-31}
data: [s3://my-datasets/scans, s3://public-data]
secrets: [wandb-key]
images: [my-team/trainer]
monitor:
  subdomain: vision
  identity_center_arn: arn:aws:sso:::instance/ssoins-0123456789abcdef
tags: {team: vision, cost-centre: 4711}
"""
LAB = """
fleets:
  small: {market: on-premises, gpu_memory_gib: 12, max_workers: 7}
  large: {market: on-premises, gpu_memory_gib: 48, gpus_per_worker: 2}
  cloud: {gpus: [rtx-pro-server-6000], market: spot}
budget: {usd: 200}
"""


def config_from(text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "farm.yaml")
        path.write_text(text)
        return load_config(path)


def build(text, *, console, folder):
    # Imported here, since loading CDK starts Node and most tests don't need it.
    from aws_cdk import App

    from stacks.console_stack import ConsoleStack
    from stacks.farm_stack import FarmStack

    context = {AUTHORITY_CONTEXT: authority()}
    app = App(outdir=str(folder), context=context, builtin_cloud_formation_validation=False)
    return app, (ConsoleStack if console else FarmStack)(app, config=config_from(text))


def synthesize(text="", *, console=False):
    """A copy, which a test may change."""
    return json.loads(_synthesized(text, console))


@functools.cache
def _synthesized(text, console):
    with tempfile.TemporaryDirectory() as folder:
        app, stack = build(text, console=console, folder=folder)
        app.synth()
        return Path(folder, stack.template_file).read_text()


def resources(template, type_name):
    """The properties of each resource of a type, by logical ID."""
    found = template["Resources"].items()
    return {key: value["Properties"] for key, value in found if value["Type"].endswith(type_name)}


@functools.cache
def authority():
    """The certificate that `up` would give, from an authority that is then thrown away."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, XDG_CONFIG_HOME=folder):
        return Authority("CudaFarm").ensure()
