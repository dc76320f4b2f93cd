"""One server for all the tests of the page, in a thread, so that they share its compiled programs."""

import json
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

import mousehive


class Client:
    def __init__(self, page):
        self.address, self.port = page.address, urlsplit(page.address).port

    def send(self, path, body=None, **headers):
        """The status, the headers and the body of the answer."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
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


@contextmanager
def serving(*arguments, port=0, **settings):
    with mousehive.ui(*arguments, port=port, browser=False, wait=False, **settings) as page:
        yield Client(page)


@pytest.fixture(scope="session")
def own_policy(tmp_path_factory):
    """A policy of the duel whose name is markup."""
    path = tmp_path_factory.mktemp("policies") / "<img src=x>" / "defender.py"
    path.parent.mkdir()
    path.write_text("import jax.numpy as jnp\n\ndef act(_, states, keys):\n    return jnp.ones(len(keys), int)\n")
    return f"{path}:act"


@pytest.fixture(scope="session")
def server(own_policy):
    with serving(policy=own_policy, game="battle", seed=3) as client:
        yield client
