"""One turn of the duel in plain Python, on fighters as dicts."""


def act(actor, foe, action, luck):
    weakness = 0
    if action == "DEFEND":
        actor["afflicted"] = 0
        actor["energy"] = min(100, actor["energy"] + 25)
    elif actor["afflicted"]:
        actor["afflicted"] -= 1
        actor["health"] = max(1, actor["health"] - 3)
        weakness = 3
    actor["guarded"] = action == "DEFEND"

    if action == "ATTACK":
        actor["energy"] = min(100, actor["energy"] + 5)
        foe["health"] -= (11 + luck - weakness) // (2 if foe["guarded"] else 1)
    elif action == "SPECIAL" and actor["energy"] >= 40:
        actor["energy"] -= 40
        foe["health"] -= (20 + luck - weakness) // (4 if foe["guarded"] else 1)
        if not foe["guarded"]:
            foe["afflicted"] = 2
    foe["health"] = max(0, foe["health"])
