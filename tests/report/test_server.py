from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from rsx_ray import RsxError
from rsx_ray.report.server import serving
from tests.helpers import is_listening


def echo(method, path, body):
    if path == "/bad":
        raise RsxError("a.csv: is damaged.")
    return None if path == "/none" else ("text/plain", f"{method} {path} ".encode() + body)


def ask(url, path, method="GET", body=None, **headers):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_routes_and_their_failures_reach_the_browser():
    with serving(echo) as url:
        assert ask(url, "/a%20b?c=d") == (200, "GET /a b ")
        assert ask(url, "/a", "POST", b"keep", Origin=url[:-1]) == (200, "POST /a keep")
        assert ask(url, "/a", Host="localhost:9999")[0] == 200
        assert ask(url, "/bad") == (400, "a.csv: is damaged.")
        assert ask(url, "/none")[0] == 404
        with pytest.raises(RsxError, match="--port"), serving(echo, urlsplit(url).port):
            pass
    assert not is_listening(urlsplit(url).port)


@pytest.mark.parametrize(
    "headers", [{"Host": "localhost.test"}, {"Origin": "http://other.test"}, {"Origin": "null"}]
)
def test_other_sites_never_reach_the_route(headers):
    calls = []
    with serving(lambda *request: calls.append(request)) as url:
        assert ask(url, "/", "POST", **headers)[0] == 403
    assert not calls
