"""Asks a container registry about an image, through crane. `cuda-farm run` does so too."""

import base64
import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cuda_farm.core.conda_tools import conda_tool
from cuda_farm.core.errors import FarmError, Unreachable
from cuda_farm.core.image_names import PASSWORD, USERNAME, host_of, in_ecr, without_version

CRANE = ["crane 0.21.*"]
ANSWER_SECONDS = 60
_ECR_ADVICE = "Add {} to `images:` in farm.yaml, and run `cuda-farm up`."


class Registry:
    """`env` may hold a login. `ecr_client` takes a region."""

    def __init__(
        self, reference: str, env: Mapping[str, str], ecr_client: Callable[[str], Any]
    ) -> None:
        self._reference, self._env = reference, env
        self.login = {name: env[name] for name in (USERNAME, PASSWORD) if env.get(name)}
        if len(self.login) == 1:
            raise FarmError(f"A registry's login needs both {USERNAME} and {PASSWORD}. Set both.")
        if (place := in_ecr(reference)) and not self.login:
            self.login = _ecr_login(reference, ecr_client, *place)

    def pinned(self, architecture: str) -> str:
        """The image for Linux on that processor, named by its digest."""
        digest = self._ask("digest", f"--platform=linux/{architecture}", self._reference)
        return f"{without_version(self._reference)}@{digest}"

    def check_platform(self, pinned: str, architecture: str) -> None:
        """An image that was built for one platform is served whichever is asked for."""
        config = json.loads(self._ask("config", pinned))
        built_for = f"{config.get('os') or 'linux'}/{config.get('architecture') or architecture}"
        if built_for != f"linux/{architecture}":
            raise self._wrong_platform(f"is built for {built_for}", f"linux/{architecture}")

    def _ask(self, *arguments: str) -> str:
        with tempfile.TemporaryDirectory() as folder:
            env = dict(self._env) | ({"DOCKER_CONFIG": folder} if self.login else {})
            if self.login:
                # An empty host stands for the default registry.
                host = host_of(self._reference)
                words = ("auth", "login", host, "-u", self.login[USERNAME], "--password-stdin")
                self._crane(words, env, password=self.login[PASSWORD])
            return self._crane(arguments, env)

    def _crane(self, arguments: Sequence[str], env: dict[str, str], password: str = "") -> str:
        crane = conda_tool(CRANE) / "bin" / "crane"
        try:
            result = subprocess.run(
                [crane, *arguments],
                env=env,
                input=password,
                capture_output=True,
                text=True,
                timeout=ANSWER_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Unreachable(f"the registry of {self._reference} doesn't answer") from None
        if result.returncode:
            raise self._refusal(result.stderr.strip().rpartition("Error: ")[2])
        return result.stdout.strip()

    def _refusal(self, said: str) -> Exception:
        start = f"Image = {self._reference}:"
        if found := re.search(r"no child with platform (\S+)", said):
            return self._wrong_platform("has no build for the workers", found[1])
        if re.search(r"(MANIFEST|NAME)_UNKNOWN|NOT_FOUND|status code 404", said):
            return FarmError(f"{start} the registry has no such image. Check its name and tag.")
        if re.search(r"UNAUTHORIZED|DENIED|status code 40[13]", said):
            advice = f"If it is private, pass --env {USERNAME}=USER --secret {PASSWORD}=NAME."
            if place := in_ecr(self._reference):
                advice = _ECR_ADVICE.format(place[1])
            elif self.login:
                advice = f"Check {USERNAME} and {PASSWORD}."
            return FarmError(f"{start} there is no such image, or jobs may not pull it. {advice}")
        return Unreachable(f"the registry of {self._reference} says: {said[-300:]}")

    def _wrong_platform(self, fault: str, wanted: str) -> FarmError:
        return FarmError(
            f"Image = {self._reference}: {fault}, and {wanted} is needed. Build it with "
            f"`docker build --platform {wanted}`."
        )


def _ecr_login(
    reference: str, ecr_client: Callable[[str], Any], region: str, repository: str
) -> dict[str, str]:
    from botocore.exceptions import ClientError, NoCredentialsError  # boto3 is slow to import

    from cuda_farm.core.aws import DENIED, error_code, translating_errors

    with translating_errors():
        try:
            reply = ecr_client(region).get_authorization_token()
        except NoCredentialsError:
            raise FarmError(f"Image = {reference}: ECR needs AWS credentials. Log in.") from None
        except ClientError as error:
            if error_code(error) not in DENIED:
                raise
            advice = _ECR_ADVICE.format(repository)
            raise FarmError(f"Image = {reference}: jobs may not pull from ECR. {advice}") from None
    token = base64.b64decode(reply["authorizationData"][0]["authorizationToken"]).decode()
    return dict(zip((USERNAME, PASSWORD), token.split(":", 1), strict=True))
