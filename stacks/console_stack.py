"""The same farm with parameters, for the CloudFormation console.

The parameters have the names of AWS's CUDA farm sample, so that its parameter files work here.
"""

from collections import defaultdict
from typing import Any

from aws_cdk import CfnParameter, CfnResource, Fn, LegacyStackSynthesizer, Stack
from constructs import Construct

from cuda_farm.config import FarmConfig
from cuda_farm.config.farm import (
    BUCKET_PATTERN,
    CHANNEL_CHARACTERS,
    DEFAULT_FLEET,
    MAX_CHANNELS_CHARACTERS,
)
from cuda_farm.config.fleet import MARKETS, MAX_WORKERS
from cuda_farm.constructs.farm import CudaFarm
from cuda_farm.constructs.outputs import add_outputs
from stacks.farm_stack import DESCRIPTION, FARM_ID

_EC2 = "Configuration.ServiceManagedEc2"
_INSTANCE = f"{_EC2}.InstanceCapabilities"


class ConsoleStack(Stack):
    """`config` gives the parameters their defaults, and fixes all that has no parameter."""

    def __init__(self, scope: Construct, *, config: FarmConfig) -> None:
        super().__init__(
            scope,
            config.stack_name,
            description=DESCRIPTION,
            synthesizer=LegacyStackSynthesizer(),
            analytics_reporting=False,
        )
        self._groups: dict[str, list[str]] = defaultdict(list)
        self._labels: dict[str, str] = {}
        self.farm = CudaFarm(
            self,
            FARM_ID,
            config=config,
            bucket_name=self._add_bucket_parameter(config),
            conda_channels=self._add_channels_parameter(config),
            machine_authority=self._add_authority_parameter() if config.own_fleets else None,
        )
        self._add_name_parameters()
        if config.cloud_fleets:
            self._add_fleet_parameters(config)
        add_outputs(self, self.farm)
        self.add_metadata(
            "AWS::CloudFormation::Interface",
            {
                "ParameterGroups": [
                    {"Label": {"default": group}, "Parameters": names}
                    for group, names in self._groups.items()
                ],
                "ParameterLabels": {name: {"default": text} for name, text in self._labels.items()},
            },
        )

    def _parameter(self, name: str, *, group: str, label: str, **options: Any) -> CfnParameter:
        self._groups[group].append(name)
        self._labels[name] = label
        return CfnParameter(self, name, **options)

    def _expose(self, resource: CfnResource, path: str, name: str, **options: Any) -> None:
        resource.add_property_override(path, self._parameter(name, **options).value)

    def _add_bucket_parameter(self, config: FarmConfig) -> str:
        return self._parameter(
            "JobAttachmentsBucketName",
            group="Storage and packages",
            label="Existing S3 bucket (optional)",
            description="A bucket of this account and region, for job files and the conda channel. "
            "Leave it blank to create one, which is kept when the stack is deleted.",
            default=config.bucket or "",
            allowed_pattern=f"^({BUCKET_PATTERN})?$",
            constraint_description="must be blank, or a bucket's name without s3:// or a folder",
        ).value_as_string

    def _add_channels_parameter(self, config: FarmConfig) -> str:
        return self._parameter(
            "ProdCondaChannels",
            group="Storage and packages",
            label="Conda channels",
            description="Searched in order after the farm's own channel. Separate them by spaces. "
            "An s3:// channel that you add here also needs a grant to the CUDA queue's role.",
            default=" ".join(config.conda_channels),
            max_length=MAX_CHANNELS_CHARACTERS,
            allowed_pattern=f"^[ {CHANNEL_CHARACTERS}]*$",
            constraint_description="must be channel names or URLs, separated by spaces",
        ).value_as_string

    def _add_authority_parameter(self) -> str:
        """The console's field holds one line, so spaces stand for the certificate's line breaks."""
        lines = self._parameter(
            "MachineAuthorityCertificate",
            group="Your own machines",
            label="Certificate of their authority",
            description="The line that `cuda-farm machine authority` prints. It isn't secret.",
            allowed_pattern="^MII[A-Za-z0-9+/= ]+$",
            constraint_description="must be what `cuda-farm machine authority` prints",
        ).value_as_string
        body = Fn.join("\n", Fn.split(" ", lines))
        return f"-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n"

    def _add_name_parameters(self) -> None:
        for prefix, label, resource in (
            ("Farm", "Farm", self.farm.resource),
            ("ProdQueue", "CUDA queue", self.farm.queues["cuda"].resource),
            ("PackageBuildQueue", "Package-build queue", self.farm.queues["build"].resource),
        ):
            for suffix, path, default, min_length in (
                ("Name", "DisplayName", resource.display_name, 1),
                ("Description", "Description", resource.description, 0),
            ):
                self._expose(
                    resource,
                    path,
                    prefix + suffix,
                    group="Names",
                    label=f"{label} {suffix.lower()}",
                    description="Shown in the Deadline Cloud console and monitor.",
                    default=default,
                    min_length=min_length,
                    max_length=100,
                )

    def _add_fleet_parameters(self, config: FarmConfig) -> None:
        """They apply to the fleet named `cuda`, or else to the first, GPU fleets first."""
        fleets = config.cloud_fleets
        key = min(fleets, key=lambda k: (k != DEFAULT_FLEET, not fleets[k].has_gpus))
        settings, fleet = config.fleets[key], self.farm.fleets[key].resource
        size = settings.size
        self._expose(
            fleet,
            "DisplayName",
            "CUDALinuxFleetName",
            group="Names",
            label="Fleet name",
            description="Shown in the Deadline Cloud console and monitor.",
            default=fleet.display_name,
            min_length=1,
            max_length=100,
        )
        self._expose(
            fleet,
            f"{_EC2}.InstanceMarketOptions.Type",
            "CUDALinuxInstanceMarketType",
            group="Workers",
            label="Market",
            description="Spot costs less, may be interrupted, and has a quota of its own.",
            default=settings.market,
            allowed_values=[m for m in MARKETS if m != "wait-and-save" or not settings.has_gpus],
        )

        def number(name: str, path: str, default: int, low: int, high: int, **text: str) -> None:
            self._expose(
                fleet,
                path,
                name,
                type="Number",
                default=default,
                min_value=low,
                max_value=high,
                **text,
            )

        number(
            "MaxCUDALinuxWorkerCount",
            "MaxWorkerCount",
            settings.max_workers,
            max(settings.min_workers, settings.standby_workers),
            MAX_WORKERS,
            group="Workers",
            label="Maximum workers",
            description="Their GPUs count against Deadline Cloud's GPU quota, even while none "
            "runs. That quota is 0 in a new account: have it raised first.",
        )
        for name, bound, default, label in (
            ("MinCUDALinuxVcpu", "Min", size.min_vcpus, "Minimum vCPUs"),
            ("MaxCUDALinuxVcpu", "Max", size.max_vcpus, "Maximum vCPUs"),
        ):
            number(
                name,
                f"{_INSTANCE}.VCpuCount.{bound}",
                default,
                1,
                10_000,
                group="Workers",
                label=label,
                description="Of one worker. Keep the minimum at or below the maximum.",
            )
        number(
            "MinCUDALinuxRamMiB",
            f"{_INSTANCE}.MemoryMiB.Min",
            size.min_ram_mib,
            512,
            size.max_ram_mib or 2**31 - 1,
            group="Workers",
            label="Minimum RAM (MiB)",
            description="Of one worker. GPU instances have 4,096 or 8,192 MiB for each vCPU.",
        )
        for field, default, low, high, label in (
            ("SizeGiB", settings.disk_gib, 1, 65_536, "Size (GiB)"),
            ("Iops", settings.disk_iops, 3000, 16_000, "IOPS"),
            ("ThroughputMiB", settings.disk_throughput_mib, 125, 1000, "Throughput (MiB/s)"),
        ):
            number(
                f"RootEbsVolume{field}",
                f"{_INSTANCE}.RootEbsVolume.{field}",
                default,
                low,
                high,
                group="Each worker's disk",
                label=label,
                description=f"From {low:,} to {high:,}, for a gp3 volume.",
            )
