"""Runs the required scenarios of each revision against the gateway, with the SDK's own server behind it."""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from interop.harness.gateway import Gateway
from interop.harness.processes import LANGO, TOOLS, environment, serving, wait_for

from .proxy import adding_token

HERE = Path(__file__).parent
CONFIG = """\
listen = "127.0.0.1:{port}"
profile = "en-KE"
# The suite's pages come from the proxy's port.
allowed_origins = ["http://127.0.0.1:{proxy_port}", "http://localhost:{proxy_port}"]

[upstreams.everything]
manifest = {manifest}
prefix = ""
url = "http://127.0.0.1:{server_port}/mcp"
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
    return port


@pytest.fixture(scope="module")
def url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    folder, port, server_port = tmp_path_factory.mktemp("conformance"), free_port(), free_port()

    def configure(proxy_port: int) -> None:
        manifest = json.dumps(str(HERE / "everything.toml"))
        text = CONFIG.format(port=port, proxy_port=proxy_port, server_port=server_port, manifest=manifest)
        (folder / "lango.toml").write_text(text)

    everything = [sys.executable, "-m", "mcp_everything_server", "--port", str(server_port)]
    with serving(everything, {"PYTHONPATH": str(TOOLS / "everything-server")}, folder / "everything.log") as server:
        server.announced(r"(Uvicorn running)")
        configure(1)
        mint = [str(LANGO), "token", "--subject", "suite", "--scope", "payments:status"]
        token = subprocess.check_output(mint, cwd=folder, text=True).strip()
        with adding_token(("127.0.0.1", port), token) as proxy_port:
            configure(proxy_port)
            with serving([LANGO, "serve"], {}, folder / "lango.log") as lango:
                lango.announced(r"(listening on)")
                gateway = Gateway(lango, folder, f"127.0.0.1:{port}")
                wait_for("the upstream", lambda: gateway.show("upstreams", "list")[0]["problem"] is None)
                yield f"http://127.0.0.1:{proxy_port}/mcp"


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_every_required_scenario_passes_unless_it_needs_a_session(url: str, revision: str, tmp_path: Path) -> None:
    """The suite also fails when a scenario that is expected to fail passes."""
    command: list[str | Path] = [
        HERE / "node_modules/.bin/conformance",
        "server",
        "--url",
        url,
        "--requirements",
        revision,
    ]
    expected = HERE / f"expected-failures-{revision}.yml"
    command += ["--expected-failures", expected] if expected.exists() else []
    done = subprocess.run(command, cwd=tmp_path, env=environment({}), capture_output=True, text=True, timeout=600)
    print(done.stdout[done.stdout.rfind("=== SUMMARY") :])
    assert done.returncode == 0, done.stdout + done.stderr
