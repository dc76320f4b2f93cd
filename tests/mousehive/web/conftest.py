"""One server for all the tests of the page, in a thread, so that they share its compiled programs."""

import json
from http.client import HTTPConnection
from threading import Thread

import pytest

from mousehive.api.ui.catalogue import Catalogue
from mousehive.web import server as web


class Client:
    def __init__(self, listener):
        self.address, self.port = web.address_of(listener), listener.getsockname()[1]

    def send(self, path, body=None, **headers):
        """The status, the headers and the body of the answer."""
        connection = HTTPConnection(web.LOOPBACK, self.port, timeout=300)
        headers = {"Content-Type": "application/json"} | {
            name.replace("_", "-"): text for name, text in headers.items()
        }
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def ask(self, name, **request):
        status, _, body = self.send(f"/api/{name}", json.dumps(request))
        assert status == 200, body
        return json.loads(body)

    def refusal(self, name, **request):
        status, _, body = self.send(f"/api/{name}", json.dumps(request))
        assert status == 400, body
        return json.loads(body)["error"]


@pytest.fixture(scope="session")
def own_policy(tmp_path_factory):
    """A policy of the duel whose name is markup."""
    path = tmp_path_factory.mktemp("policies") / "<img src=x>" / "defender.py"
    path.parent.mkdir()
    path.write_text("import jax.numpy as jnp\n\ndef act(_, states, keys):\n    return jnp.ones(len(keys), int)\n")
    return f"{path}:act"


@pytest.fixture(scope="session")
def server(own_policy):
    running = web.make_server(Catalogue([own_policy], "battle", seed=3))
    with web.listen(0) as listener:
        thread = Thread(target=running.run, args=[[listener]], daemon=True)
        thread.start()
        yield Client(listener)
        running.should_exit = True
        thread.join()
