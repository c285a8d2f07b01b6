"""The CDK app: farm.yaml in, one stack out.

`-c config=FILE` chooses another file, and `-c stack_name=...` and `-c region=...` override it.
`-c warnings=false` silences its warnings, and `-c console=true` gives the console's template.
"""

import os
import sys

# The project supports Node 20, and jsii would otherwise open every command with a banner about it.
os.environ.setdefault("JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION", "20")

try:
    from aws_cdk import App

    from cuda_farm.config import check_region, config_warnings, load_config, with_overrides
except ModuleNotFoundError as missing:
    sys.exit(
        f"{sys.executable} has no {missing.name}. Activate the environment that holds cuda-farm "
        "(in a checkout: make setup && . .venv/bin/activate)."
    )

from cuda_farm.core.errors import FarmError
from stacks.console_stack import ConsoleStack
from stacks.farm_stack import FarmStack


def main() -> None:
    # CDK's validator would triple the time of each command, to warn of what the settings' own
    # checks refuse. It is worth having after a change to stacks/: set CDK_VALIDATION=true.
    app = App(builtin_cloud_formation_validation=os.environ.get("CDK_VALIDATION") == "true")
    config_path = app.node.try_get_context("config")
    config = with_overrides(
        load_config(config_path),
        stack_name=app.node.try_get_context("stack_name"),
        region=app.node.try_get_context("region"),
    )
    if app.node.try_get_context("console") in (True, "true"):
        ConsoleStack(app, config=config)
    else:
        region = config.region or os.environ.get("CDK_DEFAULT_REGION")
        if region:
            check_region(region, config_path=config_path)
        stack = FarmStack(app, config=config)
        if app.node.try_get_context("warnings") not in (False, "false"):
            stack.warn(config_warnings(config, region=region))
    app.synth()


if __name__ == "__main__":
    try:
        main()
    except FarmError as error:
        sys.exit(str(error))
