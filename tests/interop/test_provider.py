"""The fake provider lets nothing out, which is what makes it safe to run mpesa-mcp in its live mode."""

from contextlib import closing
from http.client import HTTPConnection

import pytest

from .harness.processes import PATIENCE_S
from .harness.provider import Provider


@pytest.mark.parametrize(("method", "target"), [("CONNECT", "localhost:443"), ("GET", "http://localhost/")])
def test_an_unknown_host_is_refused_and_noted(provider: Provider, method: str, target: str) -> None:
    with closing(HTTPConnection("127.0.0.1", provider.server_port, timeout=PATIENCE_S)) as connection:
        connection.request(method, target)
        assert connection.getresponse().status == 403
    assert provider.refused == [target]
    provider.reset()
