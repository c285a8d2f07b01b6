"""Stops a Lightning training whose `num_nodes` isn't the job's.

With too few, each node would train a model of its own. With too many, it would wait for them.
"""

from __future__ import annotations

import functools
import os
from typing import Any

from . import protocol


def install(module: Any) -> None:
    """Each wraps the last call before Lightning starts ranks of its own."""
    if hasattr(module, "Fabric"):
        launch = module.Fabric.launch

        @functools.wraps(launch)
        def checked_launch(fabric: Any, *args: Any, **options: Any) -> Any:
            _check(fabric.strategy, "Fabric")
            return launch(fabric, *args, **options)

        module.Fabric.launch = checked_launch
        return
    call = module.call._call_and_handle_interrupt

    def checked_call(trainer: Any, *args: Any, **options: Any) -> Any:
        if trainer.state.fn == "fit":  # one rank alone may well test
            _check(trainer.strategy, "Trainer")
        return call(trainer, *args, **options)

    module.call._call_and_handle_interrupt = checked_call


def _check(strategy: Any, owner: str) -> None:
    _check_srun(strategy)
    num_nodes = getattr(strategy, "num_nodes", 1)
    nodes = int(os.environ.get(protocol.NODES_VARIABLE, 1))
    if nodes > 1 and num_nodes != nodes:
        raise SystemExit(
            f"The job has {nodes} nodes, and Lightning has num_nodes={num_nodes}. Write "
            f"{owner}(num_nodes={nodes}), with a strategy such as ddp and as many devices as ranks."
        )
    # With that address, the other nodes are the user's own to start.
    if nodes == 1 < num_nodes and "MASTER_ADDR" not in os.environ:
        raise SystemExit(
            f"The job has 1 node, and Lightning has num_nodes={num_nodes}. Write "
            f"{owner}(num_nodes=1), or pass --nodes {num_nodes}."
        )


def _check_srun(strategy: Any) -> None:
    """Lightning takes a batch script's process for one of its tasks, and waits for the others."""
    cluster: Any = getattr(strategy, "cluster_environment", None)
    is_script = protocol.SLURM_VARIABLE in os.environ and "SLURM_STEP_ID" not in os.environ
    if is_script and type(cluster).__name__ == "SLURMEnvironment" and cluster.world_size() > 1:
        raise SystemExit(
            f"Lightning would wait for {cluster.world_size()} tasks, and only one was started. "
            "Put `srun` before the command."
        )
