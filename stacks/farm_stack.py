"""The stack that `cdk deploy` deploys."""

from collections.abc import Iterable

from aws_cdk import Annotations, Environment, LegacyStackSynthesizer, Stack
from constructs import Construct

from cuda_farm.config import FarmConfig
from cuda_farm.config.names import STACK_DESCRIPTION_PREFIX
from cuda_farm.constructs.farm import CudaFarm
from cuda_farm.constructs.outputs import add_outputs

DESCRIPTION = f"{STACK_DESCRIPTION_PREFIX} a GPU farm on AWS Deadline Cloud."
# CDK leaves this construct ID out of logical IDs.
FARM_ID = "Default"


class FarmStack(Stack):
    """Takes literal values: CDK would keep a parameter's old value and ignore an edited file."""

    def __init__(self, scope: Construct, *, config: FarmConfig) -> None:
        super().__init__(
            scope,
            config.stack_name,
            description=DESCRIPTION,
            env=Environment(region=config.region),
            # The only synthesizer that deploys to an account without `cdk bootstrap`.
            synthesizer=LegacyStackSynthesizer(),
            analytics_reporting=False,
        )
        self.farm = CudaFarm(self, FARM_ID, config=config)
        add_outputs(self, self.farm)

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            key = warning.split()[0].rstrip(":")
            Annotations.of(self).add_warning_v2(f"cuda-farm:{key}", warning)
