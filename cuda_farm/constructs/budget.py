"""A spending limit on one queue."""

from datetime import datetime

from aws_cdk.aws_deadline import CfnBudget
from constructs import Construct

from cuda_farm.config import BudgetConfig
from cuda_farm.constructs.queue import Queue

_ACTIONS = {
    "cancel": "STOP_SCHEDULING_AND_CANCEL_TASKS",
    "finish": "STOP_SCHEDULING_AND_COMPLETE_TASKS",
}


class QueueBudget(Construct):
    """Stops `queue` when `usd` is spent, and whenever the budget isn't in force."""

    def __init__(
        self, scope: Construct, id: str, *, queue: Queue, usd: float, config: BudgetConfig
    ) -> None:
        super().__init__(scope, id)
        action = _ACTIONS[config.running_tasks]
        # An expired budget stops nothing by itself: the queue then counts as having none. That is
        # also so while a first budget is being added, which must not cancel running tasks.
        queue.resource.default_budget_action = _ACTIONS["finish"]
        self.resource = CfnBudget(
            self,
            "Resource",
            farm_id=queue.resource.farm_id,
            display_name=f"{queue.resource.display_name} Budget",
            usage_tracking_resource=CfnBudget.UsageTrackingResourceProperty(
                queue_id=queue.resource.attr_queue_id
            ),
            approximate_dollar_limit=usd,
            actions=[CfnBudget.BudgetActionToAddProperty(type=action, threshold_percentage=100)],
            schedule=CfnBudget.BudgetScheduleProperty(
                fixed=CfnBudget.FixedBudgetScheduleProperty(
                    start_time=_timestamp(config.start), end_time=_timestamp(config.until)
                )
            ),
        )


def _timestamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
