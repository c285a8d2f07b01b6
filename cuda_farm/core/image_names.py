"""The names of container images."""

import re

from cuda_farm.core.errors import FarmError

# Apptainer's own names for a registry's login.
USERNAME, PASSWORD = "APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD"

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
REPOSITORY_PATTERN = rf"{_PART}(?:/{_PART})*"
_REFERENCE = re.compile(
    rf"(?P<name>(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::\d+)?/)?{REPOSITORY_PATTERN})"
    r"(?::\w[\w.-]{0,127})?(?:@sha256:[0-9a-f]{64})?",
    re.ASCII,
)
_ECR = re.compile(r"\d{12}\.dkr\.ecr\.(?P<region>[a-z0-9-]+)\.amazonaws\.com/(?P<repository>.+)")


def image_reference(typed: str) -> str:
    text = re.sub(r"(?i)^(docker|https?)://", "", typed.strip())
    if text.lower().endswith((".sif", ".tar", "dockerfile")):
        raise FarmError(f"Image = {typed}: is a file. Push the image to a registry, and name that.")
    if text and not _REFERENCE.fullmatch(text):
        raise FarmError(
            f"Image = {typed}: not an image's name. Write it as for `docker pull`: "
            "[REGISTRY/]NAME[:TAG], with NAME in lower case."
        )
    return text


def without_version(reference: str) -> str:
    found = _REFERENCE.fullmatch(reference)
    return found["name"] if found else reference


def in_ecr(reference: str) -> tuple[str, str] | None:
    """Its region and repository."""
    found = _ECR.fullmatch(without_version(reference))
    return (found["region"], found["repository"]) if found else None


def is_on_loopback(reference: str) -> bool:
    """As Docker does, such a registry is reached without TLS."""
    return host_of(reference).partition(":")[0] in ("localhost", "127.0.0.1")


def host_of(reference: str) -> str:
    """Empty if it names none. As for Docker, a host has a dot or a port, or is localhost."""
    first, slash, _ = reference.partition("/")
    return first if slash and (re.search("[.:]", first) or first == "localhost") else ""
