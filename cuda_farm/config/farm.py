"""The top level of farm.yaml."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from cuda_farm.config.budget import BudgetConfig
from cuda_farm.config.fleet import QUEUES, FleetConfig
from cuda_farm.config.hardware import REGIONS
from cuda_farm.config.names import BUILD_ATTACHMENTS_PREFIX, OWN_QUEUE, fleet_key
from cuda_farm.config.values import (
    Count,
    Label,
    Listed,
    Section,
    SettingError,
    Text,
    Unique,
    matching,
    one_of,
    tidied,
)
from cuda_farm.core.image_names import REPOSITORY_PATTERN

DEFAULT_FLEET = "cuda"
MAX_FLEETS = 20
MAX_ADDRESSES = 10
MAX_TAGS = 40  # of a resource's 50; CloudFormation and the account may add their own

# S3 also refuses an IP address, and a dot beside a dot or a hyphen.
BUCKET_PATTERN = r"(?![^/]*(\.[.-]|-\.))(?![0-9.]+$)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]"
# A channel goes inside a quoted YAML string, in a list that spaces separate.
CHANNEL_CHARACTERS = r"A-Za-z0-9_.:/@%+=~-"
# A job parameter holds 1,024 characters, and the farm's own channel comes first.
MAX_CHANNELS_CHARACTERS = 900
# Of the 10,240 characters that IAM allows in a role's inline policies, what the farm leaves free.
_POLICY_ROOM = 7500
_TAG_CHARACTERS = r"[\w .:/=+@-]"


def _without_scheme(address: str) -> str:
    return re.sub(r"(?i)^(s3://|arn:aws:s3:::)", "", address).rstrip("/")


def _split_addresses(text: str) -> list[str]:
    """Only where another address starts, since a key may hold spaces and commas."""
    return re.split(r"(?i)[,\s]+(?=s3://)", text)


def _never_is_none(text: str) -> str | None:
    return None if text.lower() == "never" else text


def _check_addresses(addresses: tuple[str, ...]) -> tuple[str, ...]:
    if len(addresses) > MAX_ADDRESSES:
        raise ValueError(f"too many. List at most {MAX_ADDRESSES}, or use a mailing list.")
    seen = [address.lower() for address in addresses]
    for address in addresses:
        if seen.count(address.lower()) > 1:
            raise ValueError(f"{address} is listed twice. Keep one.")
    return addresses


Days = Annotated[Count, Field(ge=1, le=36_500)]
BucketName = Annotated[
    str,
    tidied(lambda text: _without_scheme(text).lower()),
    matching(
        BUCKET_PATTERN,
        "not a bucket name. Give the bucket alone, with no folder, such as my-bucket.",
    ),
]
S3Path = Annotated[
    str,
    tidied(lambda text: _without_scheme(text.removesuffix("/*"))),
    # IAM would read `*`, `?` and `${` as patterns, and grant more than was named.
    matching(
        BUCKET_PATTERN + r"(/[^*?${\x00-\x1f\u0100-\U0010ffff]+)?",
        "not an S3 address that a policy can name. Write s3://bucket or s3://bucket/folder, in "
        "Latin-1 letters and with none of * ? $ {.",
    ),
]
SecretName = Annotated[
    Text,
    matching(
        r"(?a)(arn:aws:secretsmanager:[a-z0-9-]+:\d{12}:secret:)?[\w/+=.@-]{1,512}",
        "not a secret's name or ARN. Give its name in Secrets Manager, never its value.",
    ),
]
Repository = Annotated[
    Text,
    matching(
        rf"(\d{{12}}\.dkr\.ecr\.[a-z0-9-]+\.amazonaws\.com/)?(?![^/]*\.[a-z]+/){REPOSITORY_PATTERN}",
        "not an ECR repository. Give its name, such as my-team/trainer, or its address, with no "
        "tag. Other registries need no entry.",
    ),
]
Channel = Annotated[
    Text,
    matching(f"[{CHANNEL_CHARACTERS}]+", "not a channel. Give a name or a URL, with no spaces."),
]
Address = Annotated[
    Text,
    matching(
        r"(?a)(?=.{,254}$)[\w%+='-]+(\.[\w%+='-]+)*@([A-Za-z0-9-]+\.)+[A-Za-z][A-Za-z0-9-]+",
        "not an email address. Give the address alone, in ASCII, such as me@example.com.",
    ),
]
FleetName = Annotated[
    str,
    matching(
        r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}",
        "name a fleet with up to 40 letters, digits, - and _. Its `name` key takes free text.",
    ),
]
TagKey = Annotated[
    str,
    matching(
        rf"(?!(?i:aws):){_TAG_CHARACTERS}{{1,127}}",
        "a tag's name takes up to 127 letters, digits, spaces and _.:/=+-@, and can't start "
        "with aws:.",
    ),
]
TagValue = Annotated[
    str,
    matching(
        f"{_TAG_CHARACTERS}{{1,255}}",
        "a tag's value takes 1 to 255 letters, digits, spaces and _.:/=+-@.",
    ),
]
StackName = Annotated[
    Text,
    matching(
        r"[A-Za-z][A-Za-z0-9-]{0,127}",
        "start with a letter, and use up to 128 letters, digits and hyphens.",
    ),
]


class MonitorConfig(Section):
    """The web monitor, which signs users in through IAM Identity Center."""

    subdomain: Annotated[
        str,
        tidied(str.lower),
        matching(r"[a-z0-9-]{1,100}", "use only letters, digits and hyphens, such as my-team."),
    ]
    identity_center_arn: Annotated[
        Text,
        matching(
            r"arn:aws:sso:::instance/(sso)?ins-[a-zA-Z0-9.-]{16}",
            "not an Identity Center instance's ARN. `aws sso-admin list-instances` prints it.",
        ),
    ]
    identity_center_region: (
        Annotated[
            str,
            tidied(str.lower),
            matching(r"[a-z]+(-[a-z]+)+-\d", "not a region. Write it like us-east-1."),
        ]
        | None
    ) = None
    name: Label = "CUDA Farm Monitor"


class FarmConfig(Section):
    """All of farm.yaml. docs/reference/farm-yaml.md describes each key."""

    name: Label = "CUDA Deadline Cloud Farm"
    description: Label = "A GPU farm deployed by cuda-farm."
    stack_name: StackName = "CudaFarm"
    region: Annotated[str, one_of(REGIONS, what="a region with Deadline Cloud")] | None = None
    bucket: BucketName | None = None
    expire_job_files_days: Annotated[Days | None, tidied(_never_is_none)] = None
    conda_channels: Annotated[tuple[Channel, ...], Listed, Unique] = (
        "deadline-cloud",
        "conda-forge",
    )
    fleets: Annotated[dict[FleetName, FleetConfig], Field(max_length=MAX_FLEETS)] = Field(
        default={DEFAULT_FLEET: {}}, validate_default=True
    )
    budget: BudgetConfig | None = None
    data: Annotated[tuple[S3Path, ...], tidied(_split_addresses), Unique] = ()
    secrets: Annotated[tuple[SecretName, ...], Listed, Unique] = ()
    images: Annotated[tuple[Repository, ...], Listed, Unique] = ()
    notify: Annotated[tuple[Address, ...], Listed, AfterValidator(_check_addresses)] = ()
    monitor: MonitorConfig | None = None
    tags: Annotated[dict[TagKey, TagValue], Field(max_length=MAX_TAGS)] = Field(default={})

    @property
    def fleets_differ(self) -> bool:
        """Whether it matters to a job's GPU memory which fleet runs it."""
        return len({fleet.size.gpu_memory_gib for fleet in self.cloud_fleets.values()}) > 1

    @property
    def cloud_fleets(self) -> dict[str, FleetConfig]:
        return {name: fleet for name, fleet in self.fleets.items() if not fleet.is_own}

    @property
    def own_fleets(self) -> dict[str, FleetConfig]:
        return {name: fleet for name, fleet in self.fleets.items() if fleet.is_own}

    def has_cloud_fleet(self, queue: str) -> bool:
        return any(queue in fleet.queues for fleet in self.cloud_fleets.values())

    def queues_of(self, name: str) -> tuple[str, ...]:
        """Those that a fleet serves. Own machines build packages only if no other fleet does."""
        if not self.fleets[name].is_own:
            return self.fleets[name].queues
        return (OWN_QUEUE,) if self.has_cloud_fleet("build") else (OWN_QUEUE, "build")

    @property
    def readable_paths(self) -> list[str]:
        """The S3 paths that CUDA jobs may read: `data`, and the channels that are in S3."""
        in_s3 = [_without_scheme(url) for url in self.conda_channels if url.startswith("s3://")]
        return list(dict.fromkeys([*self.data, *in_s3]))

    def fleet_display_name(self, name: str) -> str:
        return self.fleets[name].name or ("CUDA Linux Fleet" if name == DEFAULT_FLEET else name)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_fleets()
        self._check_access()
        if len(" ".join(self.conda_channels)) > MAX_CHANNELS_CHARACTERS:
            raise SettingError(
                "conda_channels",
                problem=f"longer than {MAX_CHANNELS_CHARACTERS} characters in all. List fewer.",
            )
        if len({key.lower() for key in self.tags}) < len(self.tags):
            raise SettingError(
                "tags", problem="two names differ only in case, which IAM refuses. Keep one."
            )
        if self.bucket and self.expire_job_files_days:
            raise SettingError(
                "expire_job_files_days",
                problem="applies only to a bucket that the farm creates. Remove it, and add a "
                f"lifecycle rule to {self.bucket} yourself.",
            )
        return self

    def _check_fleets(self) -> None:
        for queue in QUEUES:
            if not (self.has_cloud_fleet(queue) or self.own_fleets):
                raise SettingError(
                    "fleets",
                    problem=f"the {queue} queue has no fleet, so its jobs would never run. Add "
                    f"{queue} to the `queues` of a fleet, or add a fleet for it.",
                )
        seen: dict[str, str] = {}
        for name in self.fleets:
            if (other := seen.setdefault(fleet_key(name), name)) != name:
                raise SettingError(
                    "fleets",
                    name,
                    problem=f"differs from {other} only in case or punctuation. Rename one.",
                )

    def _check_access(self) -> None:
        build_files = f"{self.bucket}/{BUILD_ATTACHMENTS_PREFIX}/"
        for path in self.readable_paths if self.bucket else ():
            if build_files.startswith(f"{path}/") or path.startswith(build_files):
                raise SettingError(
                    "data" if path in self.data else "conda_channels",
                    problem=f"s3://{path} would let jobs read the build queue's files. Name the "
                    f"folder that holds the data, such as s3://{self.bucket}/datasets.",
                )
        # Upper bounds on what each entry adds to the policy.
        policy_size = sum(4 * len(path) + 180 for path in self.readable_paths)
        policy_size += sum(len(s) + (len(s) + 15 if ":" in s else 70) for s in self.secrets)
        policy_size += sum(len(name) + 60 for name in self.images) + 300 * bool(self.images)
        if policy_size > _POLICY_ROOM:
            raise SettingError(
                "data" if self.data else "secrets" if self.secrets else "images",
                problem="`data`, `secrets` and `images` list more than fits in an IAM role. Name a "
                "folder that holds several of the data sets, or list fewer of the others.",
            )
