"""Finds the player in a Unity build, and makes it runnable."""

import shutil
import tempfile
from pathlib import Path

from cuda_farm.worker.program import FarmError, suggestion

_LINUX = (b"\x7fELF", b"#!")
_MACOS = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_REBUILD = "In Unity's Build Settings choose Linux, or Dedicated Server for Linux, and build again."


def find_player(parameters: dict[str, str]) -> Path:
    folder, name = Path(parameters["BuildDir"]), parameters["Executable"]
    files = {path.name: path for path in sorted(folder.glob("*")) if path.is_file()}
    if name and name not in files:
        raise FarmError(f"Executable = {name}: isn't in BuildDir. {suggestion(name, files)}")
    candidates = [files[name]] if name else list(filter(_looks_like_a_player, files.values()))
    players = [path for path in candidates if _start_of(path).startswith(_LINUX)]
    if len(players) == 1:
        return players[0]
    if players:
        names = ", ".join(path.name for path in players)
        raise FarmError(f"BuildDir holds several players: {names}. Name one as Executable.")
    if foreign := _foreign_build(folder, candidates):
        raise FarmError(f"BuildDir = {folder.name}: {foreign}, and workers run Linux. {_REBUILD}")
    raise FarmError(
        f"BuildDir = {folder.name}: holds no Linux player. Give the folder that has NAME.x86_64, "
        "NAME_Data and UnityPlayer.so."
    )


def runnable(player: Path) -> Path:
    """Uploads and zip files drop the execute bit. It is set on a copy, amid links to the rest."""
    folder = Path(tempfile.mkdtemp(prefix="player-"))
    for path in player.parent.iterdir():
        if path != player:
            (folder / path.name).symlink_to(path.absolute())
    copy = shutil.copyfile(player, folder / player.name)
    copy.chmod(0o755)
    return copy


def _looks_like_a_player(path: Path) -> bool:
    has_data = path.with_name(f"{path.stem}_Data").is_dir()
    return has_data or path.suffix.lower() in (".x86_64", ".exe")


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _foreign_build(folder: Path, candidates: list[Path]) -> str:
    for path in sorted(candidates, key=lambda path: "CrashHandler" in path.name):
        if path.suffix.lower() == ".exe" or _start_of(path).startswith(b"MZ"):
            return f"{path.name} is a Windows build"
        if _start_of(path).startswith(_MACOS):
            return f"{path.name} is a macOS build"
    apps = [path for path in (folder, *folder.glob("*")) if path.suffix.lower() == ".app"]
    if apps or (folder / "Contents/MacOS").is_dir():
        return f"{(apps or [folder])[0].name} is a macOS build"
    return ""
