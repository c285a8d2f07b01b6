from pathlib import Path

TRAINER = """\
behaviors:
  Signs:
    trainer_type: ppo
    hyperparameters: {batch_size: 64, buffer_size: 320, learning_rate: 3e-3}
    network_settings: {hidden_units: 16, num_layers: 1, normalize: no, vis_encode_type: simple}
    reward_signals: {extrinsic: {gamma: 0.5}}
    max_steps: 6.0e3
    summary_freq: 1000
"""


def write_build(project):
    """As it is after an upload or a zip file: with no execute bit."""
    folder = project / "My [Game].app é"
    (folder / "Game_Data").mkdir(parents=True)
    (folder / "Game.x86_64").write_bytes(Path(__file__).with_name("player.py").read_bytes())
    (project / "trainer.yaml").write_bytes(TRAINER.replace("\n", "\r\n").encode("utf-8-sig"))
    return ["-p", f"BuildDir={folder.name}", "-p", "TrainerFile=trainer.yaml"]
