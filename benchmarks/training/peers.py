"""What the trainer is compared with. Each prints its rate as its last line."""

import sys
import time

import ale_py
import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

WARM_STEPS = 1_000

gymnasium.register_envs(ale_py)


def stable_baselines3(game: str, steps: int, envs: int, in_processes: bool, device: str) -> float:
    """Steps per second of DQN with the same network, batch 32 and one update per 4 steps."""
    games = make_atari_env(
        f"{ale_py.registration.rom_id_to_name(game)}NoFrameskip-v4",
        n_envs=envs,
        seed=0,
        vec_env_cls=SubprocVecEnv if in_processes else DummyVecEnv,
    )
    model = DQN(
        "CnnPolicy",
        VecFrameStack(games, 4),
        buffer_size=WARM_STEPS + steps,
        learning_starts=WARM_STEPS // 2,
        batch_size=32,
        train_freq=max(1, 4 // envs),
        gradient_steps=max(1, envs // 4),
        exploration_initial_eps=0.01,
        exploration_final_eps=0.01,
        policy_kwargs={"optimizer_kwargs": {"fused": True}},
        device=device,
        seed=0,
    )
    model.learn(WARM_STEPS)
    began, before = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    rate = (model.num_timesteps - before) / (time.perf_counter() - began)
    games.close()
    return rate


def plain_torch_fit(updates: int, device: str) -> float:
    """Updates per second of one reward fit, as torch's tutorials would write it."""
    pictures = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    network = torch.nn.Sequential(NatureCNN(pictures), torch.nn.Linear(512, 4)).to(device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    stacks, actions = torch.randint(256, (2_000, 4, 84, 84), dtype=torch.uint8), torch.randint(4, (2_000,))
    for update in range(-20, updates):
        if update == 0:
            began = time.perf_counter()
        rows = torch.randint(len(stacks), (32,))
        loss = torch.nn.functional.cross_entropy(network(stacks[rows].to(device) / 255), actions[rows].to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()
    return updates / (time.perf_counter() - began)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["dqn", game, steps, envs, where, device]:
            print(stable_baselines3(game, int(steps), int(envs), where == "processes", device))
        case ["fit", updates, device]:
            print(plain_torch_fit(int(updates), device))
