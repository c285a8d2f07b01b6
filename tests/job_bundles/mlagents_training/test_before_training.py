"""What needs no ML-Agents: the build, the trainer file and the ports."""

import os
import socket
from contextlib import nullcontext

import pytest

from cuda_farm.core.errors import FarmError
from farm_unity import host
from farm_unity.build import find_player, runnable
from farm_unity.trainer_file import check_named_files, describe, fit_to_device, read_trainer_file
from tests.job_bundles.mlagents_training.builds import TRAINER, write_build
from tests.job_bundles.mlagents_training.trainer_files import FILES, ball

ELF = b"\x7fELF"


def build(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return {"BuildDir": str(folder), "Executable": ""}


def test_the_player_is_found_and_runs_from_a_copy(tmp_path):
    files = {"Game": ELF, "Game_Data/level0": b"", "UnityPlayer.so": ELF, "Game_s.debug": ELF}
    copy = runnable(find_player(build(tmp_path, files)))
    assert os.access(copy, os.X_OK)
    assert copy.with_name("Game_Data").joinpath("level0").exists()
    assert not os.access(tmp_path / "Game", os.X_OK)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"UnityCrashHandler64.exe": b"MZ", "Walker.EXE": b"MZ"}, "Walker.EXE is a Windows build"),
        ({"Walker.app/Contents/MacOS/Walker": b""}, "Walker.app is a macOS build"),
        ({"Contents/MacOS/Walker": b""}, "is a macOS build"),
        ({"Walker": b"\xcf\xfa\xed\xfe", "Walker_Data/x": b""}, "Walker is a macOS build"),
        ({"a.x86_64": ELF, "b.x86_64": ELF}, "several players: a.x86_64, b.x86_64"),
        ({"Assets/Agent.cs": b""}, "holds no Linux player"),
    ],
)
def test_another_kind_of_build_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(FarmError, match=message):
        find_player(build(tmp_path, files))


def test_the_command_refuses_it_before_anything_starts(laptop):
    options = write_build(laptop.project)
    next(laptop.project.glob("*/Game.x86_64")).write_bytes(b"MZ")
    output = laptop.cuda_farm("run", "mlagents_training", "--local", *options, expect=1)
    assert "Game.x86_64 is a Windows build" in output
    assert not (laptop.project / "runs").exists()


def test_parameters_and_sweep_values_go_over_the_file(tmp_path):
    (tmp_path / "t.yaml").write_text(TRAINER)
    parameters = {"TrainerFile": tmp_path / "t.yaml", "MaxSteps": "50", "Seed": "3"}
    values = {"hyperparameters.beta": 0.1, "environment_parameters.mass": 2, "seed": 4}
    config = read_trainer_file(parameters, values)
    trainer = config["behaviors"]["Signs"]
    assert (trainer["max_steps"], trainer["hyperparameters"]["beta"]) == (50, 0.1)
    assert trainer["network_settings"]["normalize"] is False
    assert (config["env_settings"], config["environment_parameters"]) == ({"seed": 4}, {"mass": 2})
    swept, rest, defaults = describe(config, values).split("; ")
    assert swept == "hyperparameters.beta=0.1, environment_parameters.mass=2, seed=4 from the sweep"
    assert rest.startswith("Signs: trainer_type=ppo, hyperparameters.batch_size=64, ")
    assert ("max_steps=50" in rest, "beta" in rest) == (True, False)
    assert defaults == "otherwise the defaults"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no trainer"),
        ("behaviours: {}", "Did you mean behaviors"),
        ("debug: no", "names no"),
    ],
)
def test_a_wrong_trainer_file_is_refused(tmp_path, text, message):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(FarmError, match=message):
        read_trainer_file({"TrainerFile": tmp_path / "t.yaml"}, {})


def read(folder, text):
    (folder / "t.yaml").write_text(text)
    return read_trainer_file({"TrainerFile": folder / "t.yaml", "MaxSteps": "0", "Seed": "-1"}, {})


@pytest.mark.parametrize("text", FILES, ids=range(len(FILES)))
def test_the_settings_inside_each_section_are_checked(tmp_path, text):
    with pytest.raises(FarmError, match=FILES[text]) if FILES[text] else nullcontext():
        assert "Ball" in read(tmp_path, text)["behaviors"]


def test_demonstrations_must_travel_with_the_job(tmp_path):
    config = read(tmp_path, ball("behavioral_cloning: {demo_path: a.demo}"))
    for code, message in ((None, "no CodeDir"), (tmp_path, "has no such file")):
        with pytest.raises(FarmError, match=message):
            check_named_files(config, code)
    (tmp_path / "a.demo").touch()
    check_named_files(config, tmp_path)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_threads_are_turned_off_only_on_a_gpu(tmp_path, device):
    config = read(tmp_path, ball("threaded: true"))
    fit_to_device(config, device)
    assert config["behaviors"]["Ball"]["threaded"] == (device == "cpu")


def test_trials_get_ports_that_are_free_and_their_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with host.own_ports(4) as first, host.own_ports(4) as second:
        assert second >= first + 4
    with socket.create_server(("127.0.0.1", first + 3)), host.own_ports(4) as third:
        assert third != first


def test_cameras_with_no_x_server_name_the_host_script(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(FarmError, match=r"host_script.*dnf install"), host.display():
        pass
