"""`mousehive ui`."""

import webbrowser
from importlib.util import find_spec
from threading import Thread
from typing import Any

from mousehive.api.ui.catalogue import Catalogue
from mousehive.options import UiOptions
from mousehive_core.errors import UserError


def run(options: UiOptions) -> dict[str, Any]:
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise UserError(
            "this needs Starlette and Uvicorn: install the ui extra, with pip install '.[ui]' in a checkout"
        )
    from mousehive.web import server

    catalogue = Catalogue(options.policy or (), options.game, options.seed, options.maze_rules)
    with server.listen(options.port) as listener:
        address = server.address_of(listener)
        print(f"Press Ctrl-C to stop. The page is at {address}", flush=True)
        if options.browser:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()  # it may wait for the browser to close
        server.serve(catalogue, listener)
    return {"address": address}
