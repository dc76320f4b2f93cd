"""Plays one toy battle against `mousehive-pi serve`: python examples/battle_client.py [ws://HOST:PORT]"""

import json
import os
import sys

from websockets.sync.client import connect

address = sys.argv[1] if len(sys.argv) > 1 else "ws://127.0.0.1:8765"
headers = {"Authorization": f"Bearer {os.environ.get('MOUSEHIVE_TOKEN', '')}"}
player, ai = {"health": 100, "energy": 100, "status": []}, {"health": 100, "energy": 100, "status": []}

with connect(address, additional_headers=headers, proxy=None) as socket:

    def ask(**request: object) -> dict:
        socket.send(json.dumps({"player": "example", **request}))
        return json.loads(socket.recv())

    for number in range(1, 21):
        legal = ["ATTACK", "DEFEND", "SPECIAL"] if ai["energy"] >= 40 else ["ATTACK", "DEFEND"]
        action = ask(type="action", state={"player": player, "ai": ai, "round": number}, legal=legal)["action"]
        player["health"] -= {"ATTACK": 12, "DEFEND": 0, "SPECIAL": 25}[action]
        ai["energy"] = min(100, ai["energy"] + {"ATTACK": 0, "DEFEND": 25, "SPECIAL": -40}[action])
        ai["health"] -= 4 if action == "DEFEND" else 12
        print(f"round {number}: {action:7}  player {player['health']}  ai {ai['health']}")
        if min(player["health"], ai["health"]) <= 0:
            break
    print(ask(type="outcome", winner="ai" if ai["health"] > player["health"] else "player"))
