"""The whole farm, as one construct that connects the others."""

from aws_cdk import Tags
from aws_cdk import aws_deadline as deadline
from constructs import Construct

from cuda_farm.config import FarmConfig
from cuda_farm.names import BUILD_ATTACHMENTS_PREFIX, CUDA_ATTACHMENTS_PREFIX, fleet_key
from stacks.bucket import FarmBucket
from stacks.budget import QueueBudget
from stacks.channel import CondaChannel
from stacks.fleet import Fleet
from stacks.monitor import Monitor
from stacks.queue import Queue


class CudaFarm(Construct):
    """`bucket_name` and `conda_channels` let a template parameter stand in for those settings."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        config: FarmConfig,
        bucket_name: str | None = None,
        conda_channels: str | None = None,
    ) -> None:
        super().__init__(scope, id)
        self.bucket = FarmBucket(
            self,
            "Bucket",
            existing_name=bucket_name or config.bucket,
            expire_job_files_days=config.expire_job_files_days,
        )
        self.channel = CondaChannel(self, "Channel", bucket=self.bucket)
        self.resource = deadline.CfnFarm(
            self, "Farm", display_name=config.name, description=config.description
        )

        self.queues = {"cuda": self._add_cuda_queue(config), "build": self._add_build_queue()}
        for queue in self.queues.values():
            # So that the initializer, which names the cause, is the first to meet a bad bucket.
            queue.resource.node.add_dependency(self.channel.resource)
        channels = conda_channels or " ".join(config.conda_channels)
        self.conda_environment = self.queues["cuda"].add_conda_environment(
            channels=f"{self.channel.url} {channels}".rstrip()
        )

        self.fleets = {name: self._add_fleet(name, config) for name in config.fleets}
        self.budgets = self._add_budgets(config)
        self.monitor = Monitor(self, "Monitor", config=config.monitor) if config.monitor else None
        for key, value in config.tags.items():
            Tags.of(self).add(key, value)

    def _add_cuda_queue(self, config: FarmConfig) -> Queue:
        queue = Queue(
            self,
            "CudaQueue",
            farm=self.resource,
            name="CUDA Job Queue",
            description="Runs GPU jobs, with conda packages from the farm's channel.",
            bucket=self.bucket,
            attachments_prefix=CUDA_ATTACHMENTS_PREFIX,
        )
        self.channel.grant_read(queue.policy)
        queue.grant_prune_checkpoints()
        queue.grant_read_data(config.readable_paths)
        queue.grant_read_secrets(config.secrets)
        return queue

    def _add_build_queue(self) -> Queue:
        queue = Queue(
            self,
            "BuildQueue",
            farm=self.resource,
            name="Package Build Queue",
            description="Builds conda packages and publishes them to the farm's channel.",
            bucket=self.bucket,
            attachments_prefix=BUILD_ATTACHMENTS_PREFIX,
        )
        self.channel.grant_publish(queue.policy)
        return queue

    def _add_fleet(self, name: str, config: FarmConfig) -> Fleet:
        settings = config.fleets[name]
        # The service can't turn a CPU fleet into a GPU fleet, so the kind is part of the ID and
        # such a change replaces the fleet.
        kind = "Gpu" if settings.has_gpus else "Cpu"
        fleet = Fleet(
            self,
            f"{kind}Fleet{fleet_key(name)}",
            farm=self.resource,
            name=config.fleet_display_name(name),
            config=settings,
            declare_gpu_memory=config.fleets_differ,
        )
        for queue in settings.queues:
            fleet.serve(self.queues[queue])
        return fleet

    def _add_budgets(self, config: FarmConfig) -> dict[str, QueueBudget]:
        if not config.budget:
            return {}
        budgets = {
            name: QueueBudget(
                queue,
                "Budget",
                queue=queue,
                usd=config.budget.usd_by_queue[name],
                config=config.budget,
            )
            for name, queue in self.queues.items()
        }
        # A new farm is reported to refuse budgets for its first minute, which fleets use up.
        for budget in budgets.values():
            budget.node.add_dependency(*(fleet.resource for fleet in self.fleets.values()))
        return budgets
