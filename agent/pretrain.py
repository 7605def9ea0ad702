"""Phase one: learn a Q-network from demonstrations alone."""

from agent.runs.flags import parse_settings
from agent.runs.settings import PretrainSettings
from auxreward.terminal import clear_errors


def main() -> None:
    with clear_errors():
        settings = parse_settings(PretrainSettings)
        from agent.runs.phase_one import pretrain

        pretrain(settings)


if __name__ == "__main__":
    main()
