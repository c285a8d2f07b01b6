"""Gives every failure that a user can mend the one type that callers catch, and no secret."""

from collections.abc import Iterator
from contextlib import contextmanager

from cuda_farm.core.errors import FarmError


@contextmanager
def as_farm_errors() -> Iterator[None]:
    """It also works as a decorator."""
    try:
        yield
    except FarmError as error:
        # A command that works needn't load this.
        from cuda_farm.core.secrets.secret_values import masked

        error.args = (masked(str(error)),)
        raise
    except Exception as error:
        # click ends a command with an exception too.
        if type(error).__module__.startswith("click."):
            raise
        from cuda_farm.farm.account import message_for  # boto3 is slow to import

        if message := message_for(error):
            raise FarmError(message) from error
        raise
