"""A worker on an own machine, set up from what `machine join` would write, but in a folder.

It has no access key and none of the service's conda commands.
"""

import shutil
from functools import partial
from pathlib import Path

from cuda_farm.farm.machines import agent_entry, services
from cuda_farm.farm.machines.credential import read_credential
from cuda_farm.farm.machines.hardware import Card, Hardware, shares_of
from tests.rehearsal import processes
from tests.rehearsal.worker.host import Host, write_profile
from tests.rehearsal.worker.nvidia_smi import CARDS, uuid_of


def credential_process(credential_file):
    entry = (processes.server_python("agent"), "-I", agent_entry.__file__)
    return [*entry, "credentials", credential_file]


def own_hosts(credential_file, chips, split, environment):
    credential = read_credential(Path(credential_file))
    cards = [Card(uuid_of(index), *CARDS[chip][:2]) for index, chip in enumerate(chips)]
    machine = Hardware(cards=cards, cpus=range(16), ram_mib=2**16)
    workers = services.workers_for(credential, shares_of(machine, credential, split=split))
    return [partial(OwnHost, worker, credential_file, chips, environment) for worker in workers]


class OwnHost(Host):
    is_own = True

    def __init__(self, worker, credential_file, chips, environment, folder):
        system, credential = (
            self._build(folder, environment, chips, real_gpu=False),
            worker.credential,
        )
        command = credential_process(shutil.copy(credential_file, folder / "machine.key"))
        (folder / "config").write_text(services.aws_config_text(credential.region, command=command))
        python = {"CUDA_FARM_MACHINE_PYTHON": processes.server_python("agent")}
        write_profile(folder / "profile", system | worker.job_variables | python)
        naming = {"REHEARSAL_ENTRY": agent_entry.__file__, "REHEARSAL_WORKER": worker.name}
        variables = worker.agent_variables | system | naming
        self._start_agent(credential.farm_id, credential.fleet_id, variables, runtime="python")
