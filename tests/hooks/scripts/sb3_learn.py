"""An ordinary Stable-Baselines3 script, which prints enough to tell two runs apart."""

import argparse
import copy
import hashlib
import os
import random
import time
from pathlib import Path

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common import callbacks, logger, noise, vec_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv

SMALL = {"policy_kwargs": {"net_arch": [8]}}
REPLAY = SMALL | {"learning_starts": 40, "batch_size": 8, "buffer_size": 200, "train_freq": 4}
ROLLOUT = SMALL | {"n_steps": 8, "batch_size": 16, "n_epochs": 2}
WANDERING = noise.OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))
HINDSIGHT = {"replay_buffer_class": sb3.HerReplayBuffer, "policy": "MultiInputPolicy"}
LSTM = {"policy": "MlpLstmPolicy", "policy_kwargs": {"net_arch": [8], "lstm_hidden_size": 8}}
RECIPES = {
    "PPO": ("PPO", "CartPole-v1", ROLLOUT),
    "A2C": ("A2C", "Pendulum-v1", SMALL | {"n_steps": 8, "use_sde": True}),
    "DQN": (
        "DQN",
        "CartPole-v1",
        REPLAY | {"target_update_interval": 50, "exploration_fraction": 1},
    ),
    "SAC": ("SAC", "Pendulum-v1", REPLAY | {"use_sde": True}),
    "TD3": ("TD3", "Pendulum-v1", REPLAY | {"action_noise": WANDERING}),
    "HER": ("DQN", lambda: BitFlippingEnv(5), REPLAY | HINDSIGHT),
    "RecurrentPPO": ("RecurrentPPO", "CartPole-v1", ROLLOUT | LSTM),
    "MaskablePPO": ("MaskablePPO", "CartPole-v1", ROLLOUT),
    "CrossQ": ("CrossQ", "Pendulum-v1", REPLAY),
    "ARS": ("ARS", "CartPole-v1", SMALL | {"n_delta": 1}),
}


def digest(model, *more):
    parts = [*model.policy.state_dict().values(), model._n_updates, model.num_timesteps, *more]
    if optimizer := getattr(getattr(model, "critic", model.policy), "optimizer", None):
        parts += [value for state in optimizer.state.values() for value in state.values()]
    if (buffer := getattr(model, "replay_buffer", None)) is not None:
        parts += [buffer.pos, buffer.actions, buffer.rewards]
    if normalizer := model.get_vec_normalize_env():
        parts += [normalizer.ret_rms.var]
        parts += [normalizer.obs_rms.mean, normalizer.obs_rms.count] if normalizer.norm_obs else []
    arrays = (np.asarray(part.cpu() if torch.is_tensor(part) else part) for part in parts)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


class Progress(callbacks.BaseCallback):
    rollouts = 0

    def _on_rollout_start(self):
        self.rollouts += 1
        print(f"rank {rank} fold {fold} step {self.rollouts}", flush=True)
        time.sleep(float(os.environ.get("PAUSE", 0.03)))

    def _on_training_start(self):
        print("starts with", digest(self.model), flush=True)

    def _on_step(self):
        return self.num_timesteps < args.stop_at


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--steps", type=int, default=640)
    parser.add_argument("--calls", type=int, default=1)
    parser.add_argument("--gamma", type=float, default=0.99)
    parser.add_argument("--stop-at", type=int, default=10**9)
    for flag in ("--processes", "--tensorboard", "--resumes"):
        parser.add_argument(flag, action="store_true")
    args, rank = parser.parse_args(), int(os.environ.get("CUDA_FARM_RANK", 0))
    progress = Progress()
    for fold, recipe in enumerate(args.recipes):
        name, task, options = copy.deepcopy(RECIPES[recipe])
        library = sb3 if hasattr(sb3, name) else __import__("sb3_contrib")
        options = (
            {"policy": "MlpPolicy"} | options | ({} if name == "ARS" else {"gamma": args.gamma})
        )
        out = Path(os.environ["OUTPUT_DIR"], f"{rank}-{fold}")
        kind = vec_env.SubprocVecEnv if args.processes else vec_env.DummyVecEnv
        env = make_vec_env(task, 2, monitor_dir=str(out), vec_env_cls=kind)
        env = vec_env.VecNormalize(env, norm_obs=recipe != "HER")
        model = getattr(library, name)(
            env=env,
            seed=fold + 10 * rank,
            learning_rate=lambda remaining: 0.001 + 0.01 * remaining,
            tensorboard_log=str(out / "board") if args.tensorboard else None,
            **options,
        )
        print("trains on", model.device.type, flush=True)
        if args.resumes and (own := sorted(out.glob("rl_model_*.zip"))):
            model = type(model).load(own[-1], env)
        if not args.tensorboard:
            model.set_logger(logger.configure(str(out), ["csv"]))
        evaluation = callbacks.EvalCallback(
            vec_env.VecNormalize(make_vec_env(task, seed=5), training=False, norm_obs=env.norm_obs),
            eval_freq=70,
            n_eval_episodes=1,
            log_path=str(out),
            best_model_save_path=str(out),
            verbose=0,
            warn=False,
        )
        each = [progress, callbacks.CheckpointCallback(90, str(out))]
        each += [] if name == "MaskablePPO" else [evaluation]
        masks = {"use_masking": False} if name == "MaskablePPO" else {}
        is_new = args.calls == 1 and not args.resumes
        for _ in range(args.calls):
            try:
                model.learn(args.steps // args.calls, each, reset_num_timesteps=is_new, **masks)
            finally:
                print("ends with", digest(model), flush=True)
        model.save(out / "final")
        results = [evaluation.best_mean_reward, evaluation.evaluations_results]
        draws = [random.random(), np.random.random(), torch.rand(1)]
        print("weights", digest(model, *results, *draws), flush=True)
        env.close()
