"""Train Stable-Baselines3's PPO on a game's reward plus the served one.

pip install stable-baselines3
auxreward serve --preload models &
python examples/train_sb3.py --steps 100000
"""

from pathlib import Path

import ale_py
import gymnasium
import tyro
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from auxreward.terminal import clear_errors
from auxreward.wrappers import ServedReward

gymnasium.register_envs(ale_py)


def main(
    url: str | None = None,
    game: str = "ALE/Breakout-v5",
    steps: int = 100_000,
    envs: int = 4,
    out: Path = Path("runs/ppo.zip"),
) -> None:
    def make_env() -> gymnasium.Env:
        env = gymnasium.make(game, frameskip=1)  # AtariPreprocessing skips the frames.
        env = FrameStackObservation(AtariPreprocessing(env), 4)
        # Monitor sits inside, so that the logged episode reward is the game's own score.
        return ServedReward(Monitor(env), url, weight=0.1, centre=True)

    games = DummyVecEnv([make_env] * envs)
    agent = PPO("CnnPolicy", games, n_steps=min(128, steps), n_epochs=4, clip_range=0.1, seed=0, verbose=1)
    agent.learn(steps)
    games.close()
    agent.save(out)
    print(f"trained for {agent.num_timesteps} steps, and saved {out}")


if __name__ == "__main__":
    with clear_errors():
        tyro.cli(main)
