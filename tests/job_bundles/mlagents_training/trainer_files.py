"""Trainer files, each with what its refusal says, or nothing if ML-Agents accepts it."""


def ball(settings, kind="ppo"):
    return f"behaviors:\n  Ball: {{trainer_type: {kind}, {settings}}}\n"


def mass(value):
    return ball("max_steps: 5.0e5") + f"environment_parameters: {{mass: {value}}}"


UNIFORM = "{sampler_type: uniform, sampler_parameters: {min_value: 1, max_value: 2}}"
FIRST = "{name: a, value: 1, completion_criteria: {behavior: Ball, threshold: 0.1}}"
FILES = {
    ball("hyperparameters: {learning_rate: 3e-4, shared_critic: yes}, self_play: null"): "",
    ball("hyperparameters: {tau: 0.1}, reward_signals: {rnd: {encoding_size: null}}", "sac"): "",
    ball("network_settings: {memory: {}, later_option: 1}, self_play: {window: 3}", "poca"): "",
    "default_settings: {max_steps: 9}\nbehaviors: {Ball: {hyperparameters: {beta: 1}}}": "",
    mass(f"{{curriculum: [{FIRST}, {{name: b, value: {UNIFORM}}}]}}"): "",
    "behaviors:\n  Ball:\n    trainer: ppo\n    batch_size: 64": "line 3: .*upgrade_config",
    "behaviors: {Ball: {hyperparameters: {beta: 1}}}": "needs a trainer_type",
    ball("max_step: 5"): "Did you mean max_steps",
    ball("max_steps: 5", "PPO"): "Did you mean ppo",
    ball("hyperparameters: {tau: 0.1}"): "hyperparameters.tau: no such setting",
    ball("hyperparameters: {buffer_size: 1e4}"): "whole number in digits",
    ball("network_settings: {vis_encode_type: resnet18}"): "Did you mean resnet",
    ball("network_settings: {memory: {memory_size: 3}}"): "must be even",
    ball("network_settings: {memory: {}}, hyperparameters: {batch_size: 8}"): "above batch_size",
    ball("reward_signals: {gail: {strength: 1}}"): "needs demo_path",
    ball("reward_signals: {extrinsic: 1}"): "must hold settings",
    ball("max_steps: 5") + "engine_settings: {timescale: 2}": "Did you mean time_scale",
    mass("1e-3"): r"such as 2 or 1\.0e-3",
    mass(UNIFORM.replace("min_value", "low")): "low: no such setting",
    mass("{curriculum: [{name: a, value: 1}, {name: b, value: 2}]}"): "a needs completion_criteria",
}
