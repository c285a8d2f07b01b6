"""Where this machine keeps what it remembers of a user's farms and runs."""

import getpass
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import click


def user_folder() -> Path:
    return Path(click.get_app_dir("cuda-farm"))


def authority_folder(stack_name: str) -> Path:
    """That of the certificate authority for a farm's own machines, away from any project."""
    return user_folder() / "authorities" / stack_name


def authority_certificate(stack_name: str) -> Path:
    return authority_folder(stack_name) / "authority.pem"


def writable_folder(name: str) -> Path:
    """One in the user's folder or, if that is read-only, among the temporary files."""
    folder = user_folder() / name
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        folder = Path(tempfile.gettempdir(), f"cuda-farm-{getpass.getuser()}-{name}")
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)  # which fails if another user has made it
    return folder
