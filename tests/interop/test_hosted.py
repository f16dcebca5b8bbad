"""The real mpesa-mcp on HTTP+SSE, behind OAuth, behind a proxy, and slow to start."""

import subprocess
import sys
import urllib.request
from pathlib import Path

from .harness import mpesa
from .harness.agent import BareAgent
from .harness.answers import REFERENCE
from .harness.calls import AMOUNT_KES, arguments
from .harness.gateway import Gateway, before_mpesa, over_http, stdio_endpoint
from .harness.processes import LANGO, PATIENCE_S, environment, serving, wait_for
from .harness.provider import Provider
from .harness.relay import dropping_once

PAYOUT = "mpesa_b2c"


def pay(agent: BareAgent, more_kes: int = 0) -> str:
    state: str = agent.call_approved(PAYOUT, arguments(PAYOUT, amount=AMOUNT_KES + more_kes))["state"]
    return state


def test_a_payout_whose_event_stream_drops_is_unknown_and_is_not_sent_again(provider: Provider, tmp_path: Path) -> None:
    with (
        mpesa.over_http(provider, tmp_path, "sse") as url,
        dropping_once(url, REFERENCE) as relayed,
        over_http(tmp_path, relayed) as gateway,
    ):
        agent = BareAgent(gateway)
        assert pay(agent) == "unknown"
        assert agent.call(PAYOUT, arguments(PAYOUT)).decision["state"] == "unknown"
        assert pay(BareAgent(gateway), more_kes=1) == "pending"

    assert [request.body["Amount"] for request in provider.executed] == [AMOUNT_KES, AMOUNT_KES + 1]


def log_in(gateway: Gateway) -> None:
    with subprocess.Popen(
        [LANGO, "upstreams", "login", "mpesa"],
        cwd=gateway.folder,
        env=environment({"LANGO_TOKEN": gateway.token("wanjiru", "admin:budget")}),
        stderr=subprocess.PIPE,
        text=True,
    ) as login:
        try:
            assert login.stderr
            page = next(line.strip() for line in login.stderr if line.startswith("  http"))
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(page, timeout=PATIENCE_S).close()
            assert login.wait(PATIENCE_S) == 0, login.stderr.read()
        finally:
            login.kill()


def test_a_login_at_the_python_sdks_issuer_pays_and_is_refreshed(provider: Provider, tmp_path: Path) -> None:
    command = [sys.executable, "-P", str(Path(__file__).parent / "harness/behind_oauth.py")]
    with serving(command, mpesa.variables(provider), tmp_path / "server.log") as server:
        url = server.announced(r"Serving (http://\S+)\s")
        with before_mpesa(tmp_path, f'url = "{url}"', {}, "", is_up=False) as gateway:
            log_in(gateway)
            wait_for("the upstream", gateway.readiness)
            assert pay(BareAgent(gateway)) == "pending"

            def has_refreshed() -> bool:
                assert not reader.call("mpesa_query_org_info", {"shortcode": "600100"}).result.get("isError")
                return server.log.read_text().count('"POST /token HTTP/1.1" 200') > 1

            reader = BareAgent(gateway)
            wait_for("a refresh", has_refreshed, pause_s=1)
            assert pay(BareAgent(gateway), more_kes=1) == "pending"

    assert len(provider.executed) == 2


def test_a_slow_stdio_server_connects_at_its_first_start_and_uses_the_proxy(provider: Provider, tmp_path: Path) -> None:
    variables = {name: value for name, value in mpesa.variables(provider).items() if not name.endswith("_PROXY")}
    script = f'env >> environments; [ "$HTTPS_PROXY" = {provider.url} ] || exit; sleep 11; exec {mpesa.PROGRAM}'
    endpoint, passed = stdio_endpoint(["sh", "-c", script], variables)
    with before_mpesa(tmp_path, f'{endpoint}\nproxy = "{provider.url}"', passed, "") as gateway:
        assert pay(BareAgent(gateway)) == "pending"

    assert (len(provider.executed), (tmp_path / "environments").read_text().count("HTTPS_PROXY=")) == (1, 1)
