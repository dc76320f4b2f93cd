"""`mousehive play`."""

import time
from typing import Any

from mousehive.loading.policies import game_and_policy
from mousehive.options import PlayOptions
from mousehive.table import GAMES
from mousehive_core.files import refuse_existing
from policy_jax.render import animation, viewing


def run(options: PlayOptions) -> dict[str, Any]:
    if options.gif:
        refuse_existing(options.gif, options.overwrite)
    game, policy = game_and_policy(options)
    view = GAMES[game.name].view(game)
    turns = []
    for frames in viewing.film(game, view, policy, options.seed, options.index):
        turns.append(frames)
        if not (options.gif or options.window):
            print(viewing.as_text(view, frames[-1]), end="\n\n", flush=True)
            time.sleep(1 / options.fps if options.fps else 0)
    outcome = game.outcome(turns[-1][-1].state)
    ending = game.endings[outcome.ending]
    print(f"Game {options.index} of seed {options.seed}: {ending} after {outcome.turns} turns, score {outcome.score}")

    every_frame = [frame for frames in turns for frame in frames]
    if options.gif:
        animation.save_gif(view, every_frame, options.gif, options.fps or view.fps, options.overwrite)
        print(f"Saved {options.gif}")
    if options.window:
        animation.show_window(view, every_frame, options.fps or view.fps)
    return {
        "game": game.name,
        "policy": policy.name,
        "seed": options.seed,
        "index": options.index,
        "won": bool(outcome.won),
        "score": int(outcome.score),
        "turns": int(outcome.turns),
        "ending": ending,
        "actions": [frames[-1].action for frames in turns[1:]],
    }
