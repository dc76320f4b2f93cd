"""`mousehive explain`."""

from typing import Any

from mousehive.api.explaining import explain
from mousehive.cli.terminal import output_file
from mousehive.loading.names import BUILT_IN
from mousehive.loading.policies import game_and_policy
from mousehive.options import ExplainOptions
from policy_jax.evaluation.explanation import check_explanation_path


def run(options: ExplainOptions) -> dict[str, Any]:
    out = output_file(options.out, check_explanation_path, options.overwrite)
    if options.policy is None:
        options = options.model_copy(update={"policy": BUILT_IN + "transformer"})
    game, policy = game_and_policy(options)
    explanation = explain(game, policy, seed=options.seed, index=options.index, turn=options.turn, top=options.top)
    print(explanation)
    if out:
        explanation.save(out, options.overwrite)
        print(f"\nSaved {out}")
    return explanation.to_dict()
