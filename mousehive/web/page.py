"""`mousehive.ui`, which opens the page."""

import time
import webbrowser
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Any, Self

from mousehive.api.arguments import read_options
from mousehive.api.ui.catalogue import Catalogue, Source
from mousehive.loading.names import as_text
from mousehive.options import UiOptions
from mousehive_core.errors import UserError
from policy_jax import Game
from policy_jax.game import check_is_game
from policy_jax.render.viewing import View


class Page:
    """The page's server, which runs in a thread until it is closed.

    Attributes:
        address: where a browser finds it.
    """

    def __init__(self, catalogue: Catalogue, options: UiOptions) -> None:
        if not (find_spec("starlette") and find_spec("uvicorn")):
            raise UserError(
                "this needs Starlette and Uvicorn: install the ui extra, with pip install '.[ui]' in a checkout"
            )
        from mousehive.web import server

        listener = server.listen(options.port)
        self.address, self._server = server.address_of(listener), server.make_server(catalogue)
        self._thread = Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        if options.browser:
            Thread(target=webbrowser.open, args=[self.address], daemon=True).start()  # it may wait for the browser

    def wait(self) -> None:
        """Prints the address, and serves until Ctrl-C."""
        with self, suppress(KeyboardInterrupt):
            print(f"Press Ctrl-C to stop. The page is at {self.address}", flush=True)
            while self._thread.is_alive():
                time.sleep(0.2)  # an interrupted `join` would mark the thread as ended

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def ui(
    policies: Mapping[str, Source | Path] | None = None,
    game: Game | str | None = None,
    *,
    view: Callable[[Game], View] | None = None,
    wait: bool = True,
    **settings: Any,
) -> Page:
    """Opens the page, with your own policies and game beside the built-in ones.

    Args:
        policies: a dict by name of policies, functions, or what `load_policy` takes. The page opens on the first.
        game: the game to open on, or its name. By default that is the first policy's.
        view: the subclass of `View` that draws that game. A game without one shows its observation.
        wait: serve until Ctrl-C. Otherwise this returns at once, and the page is served until its `close()`.
        settings: the flags of `mousehive ui`, such as `seed`, `maze`, `opponent`, `port` and `browser`.
    """
    if not isinstance(policies, Mapping | None) or not all(isinstance(name, str) and name for name in policies or ()):
        raise UserError('give the policies in a dict by name, such as {"mine": policy}')
    sources = {name: as_text(each) if isinstance(each, Path) else each for name, each in (policies or {}).items()}
    for name, source in sources.items():
        if not (isinstance(source, str) or callable(source)):
            raise UserError(f"'{name}' is a {type(source).__name__}, and not a policy, a function, a name or a path")
    if isinstance(game, str):
        game, settings = None, settings | {"game": game}
    elif game is not None:
        check_is_game(game)
    options = read_options(UiOptions, None, settings)
    page = Page(Catalogue(options, sources, game, view), options)
    if wait:
        page.wait()
    return page
