"""A service-managed Linux fleet, and the role of its workers."""

from aws_cdk import aws_deadline as deadline
from aws_cdk import aws_iam as iam
from aws_cdk.aws_deadline import CfnFleet
from constructs import Construct

from cuda_farm.config import FleetConfig
from cuda_farm.config.fleet import deployable_script
from cuda_farm.names import GPU_ATTRIBUTE, GPU_MEMORY_AMOUNT, NO_GPU
from stacks.queue import Queue
from stacks.roles import CREDENTIALS_SERVICE, SERVICE, farm_logs_arn, trust

CACHE_VOLUME_PATH = "/mnt/deadline-persistent"


class Fleet(Construct):
    """Jobs of all the queues that a fleet serves run as one user, and share its home folder."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        farm: deadline.CfnFarm,
        name: str,
        config: FleetConfig,
        declare_gpu_memory: bool = False,
    ) -> None:
        super().__init__(scope, id)
        self.role = self._create_role(farm)
        self.resource = CfnFleet(
            self,
            "Resource",
            farm_id=farm.attr_farm_id,
            display_name=name,
            role_arn=self.role.role_arn,
            min_worker_count=config.min_workers,
            max_worker_count=config.max_workers,
            host_configuration=_host_configuration(config),
            configuration=CfnFleet.FleetConfigurationProperty(
                service_managed_ec2=CfnFleet.ServiceManagedEc2FleetConfigurationProperty(
                    instance_capabilities=_capabilities(config, declare_gpu_memory),
                    instance_market_options=CfnFleet.ServiceManagedEc2InstanceMarketOptionsProperty(
                        type=config.market
                    ),
                    auto_scaling_configuration=_auto_scaling(config),
                    persistent_volume_configuration=_cache_volume(config),
                )
            ),
        )

    def serve(self, queue: Queue) -> None:
        deadline.CfnQueueFleetAssociation(
            self,
            f"Serves{queue.node.id}",
            farm_id=self.resource.farm_id,
            fleet_id=self.resource.attr_fleet_id,
            queue_id=queue.resource.attr_queue_id,
        )

    def _create_role(self, farm: deadline.CfnFarm) -> iam.Role:
        logs = iam.PolicyDocument(
            statements=[
                iam.PolicyStatement(
                    actions=["logs:CreateLogStream"],
                    resources=[farm_logs_arn(farm)],
                    conditions={"ForAnyValue:StringEquals": {"aws:CalledVia": [SERVICE]}},
                ),
                iam.PolicyStatement(
                    actions=["logs:PutLogEvents", "logs:GetLogEvents"],
                    resources=[farm_logs_arn(farm)],
                ),
            ]
        )
        return iam.Role(
            self,
            "Role",
            assumed_by=trust(CREDENTIALS_SERVICE, farm=farm),
            inline_policies={"WorkerLogs": logs},
            managed_policies=[
                iam.ManagedPolicy.from_aws_managed_policy_name("AWSDeadlineCloud-FleetWorker")
            ],
        )


def _capabilities(
    config: FleetConfig, declare_gpu_memory: bool
) -> CfnFleet.ServiceManagedEc2InstanceCapabilitiesProperty:
    size = config.size
    accelerators = amounts = attributes = None
    if config.has_gpus:
        accelerators = CfnFleet.AcceleratorCapabilitiesProperty(
            count=CfnFleet.AcceleratorCountRangeProperty(min=size.gpus, max=size.gpus),
            selections=[
                CfnFleet.AcceleratorSelectionProperty(name=chip.name, runtime=config.driver)
                for chip in size.chips
            ],
        )
    if declare_gpu_memory and config.has_gpus:
        amounts = [
            CfnFleet.FleetAmountCapabilityProperty(name=GPU_MEMORY_AMOUNT, min=size.gpu_memory_gib)
        ]
    elif declare_gpu_memory:
        attributes = [
            CfnFleet.FleetAttributeCapabilityProperty(name=GPU_ATTRIBUTE, values=[NO_GPU])
        ]
    promises_memory = declare_gpu_memory or config.gpu_memory_gib
    fractions = [name for chip in size.chips for name in chip.fractional_types]
    return CfnFleet.ServiceManagedEc2InstanceCapabilitiesProperty(
        excluded_instance_types=fractions if fractions and promises_memory else None,
        os_family="LINUX",
        cpu_architecture_type="x86_64",
        v_cpu_count=CfnFleet.VCpuCountRangeProperty(min=size.min_vcpus, max=size.max_vcpus),
        memory_mib=CfnFleet.MemoryMiBRangeProperty(min=size.min_ram_mib, max=size.max_ram_mib),
        root_ebs_volume=CfnFleet.Ec2EbsVolumeProperty(
            size_gib=config.disk_gib,
            iops=config.disk_iops,
            throughput_mib=config.disk_throughput_mib,
        ),
        accelerator_capabilities=accelerators,
        custom_amounts=amounts,
        custom_attributes=attributes,
    )


def _auto_scaling(
    config: FleetConfig,
) -> CfnFleet.ServiceManagedEc2AutoScalingConfigurationProperty | None:
    if config.idle_minutes is None and not config.standby_workers:
        return None
    return CfnFleet.ServiceManagedEc2AutoScalingConfigurationProperty(
        standby_worker_count=config.standby_workers,
        worker_idle_duration_seconds=(
            None if config.idle_minutes is None else round(config.idle_minutes * 60)
        ),
    )


def _cache_volume(config: FleetConfig) -> CfnFleet.PersistentVolumeConfigurationProperty | None:
    if not config.cache_volume_gib:
        return None
    return CfnFleet.PersistentVolumeConfigurationProperty(
        mount_path=CACHE_VOLUME_PATH,
        size_gib=config.cache_volume_gib,
        # Always stated, since the API and CloudFormation document different defaults.
        last_used_ttl_hours=config.cache_volume_idle_hours,
    )


def _host_configuration(config: FleetConfig) -> CfnFleet.HostConfigurationProperty | None:
    if not config.host_script:
        return None
    return CfnFleet.HostConfigurationProperty(
        script_body=deployable_script(config.host_script),
        script_timeout_seconds=config.host_script_timeout_seconds,
    )
