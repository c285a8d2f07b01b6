"""The farm as CDK constructs, for our stacks and for anyone's.

Construct IDs decide logical IDs, so they never change.
"""

from cuda_farm.config import BudgetConfig, FarmConfig, FleetConfig, MonitorConfig, load_config
from cuda_farm.constructs.bucket import FarmBucket
from cuda_farm.constructs.farm import CudaFarm
from cuda_farm.constructs.fleet import Fleet
from cuda_farm.constructs.queue import Queue

__all__ = [
    "BudgetConfig",
    "CudaFarm",
    "FarmBucket",
    "FarmConfig",
    "Fleet",
    "FleetConfig",
    "MonitorConfig",
    "Queue",
    "load_config",
]
