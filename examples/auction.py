"""A game in plain Python that gets its opponent from the service: python examples/auction.py [ws://HOST:PORT] [GAMES]

Five lots are sold in turn, each worth 1 to 6 points. Both sides bid in secret, from a purse of nine coins, and pay
their bids. The higher bid takes the lot, and a tie leaves it unsold. Most points wins. auction.yaml has the schema.
"""

import json
import os
import random
import sys
from collections.abc import Callable

from websockets.sync.client import connect

LOTS, PURSE, BEST_PRIZE = 5, 9, 6
BIDS = ["PASS", "BID_1", "BID_2", "BID_3", "BID_4"]


def scripted_bid(prize: int, coins: int) -> int:
    """The player offers half of what a lot is worth."""
    return min(prize // 2, coins)


def auction(ask: Callable[..., dict], rng: random.Random) -> str:
    """Plays one game, reports how it ended, and returns the winner."""
    ai_coins = player_coins = PURSE
    lead = 0
    for lots_left in range(LOTS, 0, -1):
        prize = rng.randint(1, BEST_PRIZE)
        state = {"prize": prize, "lots_left": lots_left, "ai": {"coins": ai_coins}, "player": {"coins": player_coins}}
        ai_bid = BIDS.index(ask(type="action", state=state, legal=BIDS[: ai_coins + 1])["action"])
        player_bid = scripted_bid(prize, player_coins)
        ai_coins -= ai_bid
        player_coins -= player_bid
        if ai_bid != player_bid:
            lead += prize if ai_bid > player_bid else -prize
    winner = "ai" if lead > 0 else "player" if lead < 0 else "draw"
    ask(type="outcome", winner=winner)
    return winner


def play(address: str, games: int, seed: int | None = None) -> float:
    """The share of the games that the AI won."""
    rng = random.Random(seed)
    headers = {"Authorization": f"Bearer {os.environ.get('MOUSEHIVE_TOKEN', '')}"}
    with connect(address, additional_headers=headers, proxy=None) as socket:

        def ask(**request: object) -> dict:
            socket.send(json.dumps({"player": "scripted", **request}))
            reply = json.loads(socket.recv())
            if reply["type"] == "error":
                raise RuntimeError(reply["error"])
            return reply

        return sum(auction(ask, rng) == "ai" for _ in range(games)) / games


if __name__ == "__main__":
    address = sys.argv[1] if len(sys.argv) > 1 else "ws://127.0.0.1:8765"
    games = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
    print(f"The AI won {play(address, games):.1%} of {games:,} auctions")
