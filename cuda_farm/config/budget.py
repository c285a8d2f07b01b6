"""The `budget` section of farm.yaml."""

from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from cuda_farm.config.values import Dollars, End, Section, SettingError, Start, one_of

DEFAULT_BUILD_SHARE = 0.1


class BudgetConfig(Section):
    """A spending limit for the farm. The service budgets by queue, so the two queues split it."""

    usd: Annotated[Dollars, Field(ge=1, le=1e9)]
    build_usd: Annotated[Dollars, Field(ge=0.01)] | None = None
    # Fixed defaults keep the template the same from day to day.
    start: Start = Field(default=datetime(2024, 4, 1, tzinfo=UTC), alias="from")
    until: End = datetime(2099, 12, 31, tzinfo=UTC)
    running_tasks: Annotated[str, one_of(("cancel", "finish"), what="an action")] = "cancel"

    @property
    def usd_by_queue(self) -> dict[str, float]:
        build = round(self.build_usd or self.usd * DEFAULT_BUILD_SHARE, 2)
        return {"cuda": round(self.usd - build, 2), "build": build}

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_amount(cls, data: Any) -> Any:
        return {"usd": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.until <= self.start:
            raise SettingError(
                "until",
                problem=f"the budget ends before it starts, on {self.start:%Y-%m-%d}. Make `until` "
                "later than `from`.",
            )
        if self.usd_by_queue["cuda"] <= 0:
            raise SettingError(
                "build_usd",
                problem=f"this is the build queue's part of usd ({self.usd:g}), and leaves the "
                "CUDA queue nothing. Lower it.",
            )
        return self
