"""Score a run, a model file or a served Q-network."""

from agent.evaluation.settings import EvaluateSettings
from agent.runs.flags import parse_flags
from auxreward.terminal import clear_errors


def main() -> None:
    with clear_errors():
        settings = parse_flags(EvaluateSettings, program="python -m agent.evaluate")
        from agent.evaluation.evaluator import evaluate

        result = evaluate(settings)
        print(result.model_dump_json() if settings.json_output else result)


if __name__ == "__main__":
    main()
