"""Fit the reward function to demonstrations."""

from agent.runs.flags import parse_settings
from agent.runs.settings import FitRewardSettings
from auxreward.terminal import clear_errors


def main() -> None:
    with clear_errors():
        settings = parse_settings(FitRewardSettings)
        from agent.runs.reward_fit import fit_reward

        fit_reward(settings)


if __name__ == "__main__":
    main()
