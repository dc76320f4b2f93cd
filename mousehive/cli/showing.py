"""`mousehive play`, `explain` and `ui`, which show single games."""

import time
import webbrowser
from importlib.util import find_spec
from threading import Thread
from typing import Any

from mousehive.api.explaining import explain
from mousehive.cli.terminal import output_file
from mousehive.loading.names import BUILT_IN
from mousehive.loading.policies import game_and_policy
from mousehive.options import ExplainOptions, PlayOptions, UiOptions
from mousehive.table import GAMES
from mousehive_core.errors import UserError
from mousehive_core.files import refuse_existing
from policy_jax.evaluation.explanation import EXPLANATION_SUFFIXES
from policy_jax.render import animation, viewing


def command_play(options: PlayOptions) -> dict[str, Any]:
    if options.gif:
        refuse_existing(options.gif, options.overwrite)
    game, policy = game_and_policy(options)
    view = GAMES[game.name].view(game)
    turns = []
    for frames in viewing.film(game, view, policy, options.seed, options.index):
        turns.append(frames)
        if not (options.gif or options.window):
            print(viewing.frame_text(view, frames[-1]), end="\n\n", flush=True)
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
        "score": outcome.score.item(),
        "turns": int(outcome.turns),
        "ending": ending,
        "actions": [frames[-1].action for frames in turns[1:]],
    }


def command_explain(options: ExplainOptions) -> dict[str, Any]:
    out = output_file(options.out, EXPLANATION_SUFFIXES, options.overwrite)
    if options.policy is None:
        options = options.model_copy(update={"policy": BUILT_IN + "transformer"})
    game, policy = game_and_policy(options)
    explanation = explain(game, policy, seed=options.seed, index=options.index, turn=options.turn, top=options.top)
    print(explanation)
    if out:
        explanation.save(out, options.overwrite)
        print(f"\nSaved {out}")
    return explanation.to_dict()


def command_ui(options: UiOptions) -> dict[str, Any]:
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise UserError(
            "this needs Starlette and Uvicorn: install the ui extra, with pip install '.[ui]' in a checkout"
        )
    from mousehive.api.ui.catalogue import Catalogue
    from mousehive.web import server

    catalogue = Catalogue(options.policy or (), options.game, options.seed, options.maze_rules)
    with server.listen(options.port) as listener:
        address = server.address_of(listener)
        print(f"Press Ctrl-C to stop. The page is at {address}", flush=True)
        if options.browser:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()  # it may wait for the browser to close
        server.serve(catalogue, listener)
    return {"address": address}
