"""Serves the fake provider to a test in another language, until standard input ends.

It prints, as lines of JSON, how to start mpesa-mcp against it, and then each payout that arrives.
"""

import json
import sys
from pathlib import Path
from uuid import uuid4

from . import loopback, mpesa
from .loopback import Request, Response
from .provider import Provider


class Reporting(Provider):
    def _follow_script(self, request: Request) -> Response:
        payout = {"phone": request.body["PartyB"], "amount": int(request.body["Amount"])}
        sys.stdout.write(json.dumps(payout) + "\n")
        sys.stdout.flush()
        return Response(200, {"ResponseCode": "0", "ConversationID": str(uuid4()), "ResponseDescription": "Accepted"})


if __name__ == "__main__":
    with loopback.running(Reporting(Path(sys.argv[1]))) as provider:
        print(json.dumps({"program": str(mpesa.PROGRAM), "variables": mpesa.variables(provider)}), flush=True)
        sys.stdin.read()
