"""Neither mpesa-mcp's credentials nor its process escape the gateway."""

import json
import os
import shlex
from pathlib import Path

import pytest

from .harness import mpesa
from .harness.agent import BareAgent
from .harness.calls import arguments
from .harness.gateway import over_stdio
from .harness.processes import stop
from .harness.provider import ACCESS_TOKEN, Behaviour, Provider


def test_no_credential_reaches_the_trace_log_the_audit_export_or_a_caller(provider: Provider, tmp_path: Path) -> None:
    with over_stdio(tmp_path, mpesa.PROGRAM, mpesa.variables(provider)) as gateway:
        heard = []
        for script in (Behaviour.ACCEPT, Behaviour.HTTP_400, Behaviour.DROP):
            provider.script = script
            agent = BareAgent(gateway)
            for tool in ("mpesa_b2c", "mpesa_stk_push", "airtime_send"):
                heard += [agent.call_approved(tool, arguments(tool)), agent.call(tool, arguments(tool)).message]
        export = gateway.run("audit", "export")
    log, replies = gateway.server.log.read_text(), json.dumps(heard)

    # The credentials were in use, and the provider's error that quotes one got as far as each place.
    assert len(provider.executed) == 9
    assert provider.executed[0].body["SecurityCredential"] == mpesa.CREDENTIALS["MPESA_SECURITY_CREDENTIAL"]
    assert "Cannot serve" in log
    assert "Cannot serve" in replies
    assert agent.name in export

    secrets = [*mpesa.CREDENTIALS.values(), ACCESS_TOKEN, agent.token]
    places = {"log": log, "export": export, "replies": replies}
    assert [(place, secret) for place, text in places.items() for secret in secrets if secret in text] == []


def test_sigterm_leaves_no_server_process(provider: Provider, tmp_path: Path) -> None:
    launcher = tmp_path / "launch"
    launcher.write_text(f"#!/bin/sh\necho $$ >>server.pid\nexec {shlex.quote(str(mpesa.PROGRAM))}\n")
    launcher.chmod(0o700)
    with over_stdio(tmp_path, launcher, mpesa.variables(provider)) as gateway:
        assert BareAgent(gateway).call_approved("mpesa_b2c", arguments("mpesa_b2c"))["state"] == "pending"
        assert stop(gateway.server.process) == 0

    pids = (tmp_path / "server.pid").read_text().split()
    assert pids
    for pid in pids:
        # Signal 0 only asks whether the process exists.
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
