"""Explains a failed deployment or deletion from its stack's events."""

import re
from itertools import takewhile
from typing import Any

from cuda_farm.farm.account import Account, paged
from cuda_farm.farm.deployment import describe_stack

# The first that matches the failure's reason is added to it.
_ADVICE = {
    r"(?i)quota": "`cuda-farm doctor` shows which quota to raise, and how.",
    r"bucket .* doesn't exist|Access to s3://": "The setting is `bucket` in farm.yaml.",
    r"not authorized|AccessDenied": "Your AWS identity needs that permission; ask your "
    "administrator, or choose another --profile.",
    r"ConflictException": "Something that the stack didn't create may be in the way, such as a "
    "queue, budget or queue environment added by hand. Remove it, and try again.",
}


def latest_event_id(account: Account, stack_name: str) -> str | None:
    """Of a stack that exists."""
    events = paged(account.client("cloudformation"), "describe_stack_events", StackName=stack_name)
    return next((str(event["EventId"]) for event in events), None)


def explain_failure(account: Account, stack: str, *, after_event: str | None) -> str | None:
    """Describes the first resource that failed after `after_event`. It caused the others."""
    if describe_stack(account, stack) is None:
        return None
    newest_first = paged(account.client("cloudformation"), "describe_stack_events", StackName=stack)
    recent = takewhile(lambda event: event["EventId"] != after_event, newest_first)
    failures = [event for event in recent if _is_own_failure(event)]
    if not failures:
        return None
    event = failures[-1]
    reason = re.sub(
        r'^Resource handler returned message: "(.*)".*'
        r"|^Received response status \[FAILED\] from custom resource\. Message returned: (.*)",
        lambda match: match[1] or match[2],
        event.get("ResourceStatusReason", "no reason was given"),
        flags=re.DOTALL,
    )
    advice = next((text for pattern, text in _ADVICE.items() if re.search(pattern, reason)), "")
    return (
        f"{event['LogicalResourceId']} ({event['ResourceType']}) failed: {reason}\n{advice}".strip()
    )


def _is_own_failure(event: dict[str, Any]) -> bool:
    cancelled = re.fullmatch(r"Resource \w+ cancelled", event.get("ResourceStatusReason", ""))
    return event["ResourceStatus"].endswith("_FAILED") and not cancelled
