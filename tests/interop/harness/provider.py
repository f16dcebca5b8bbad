"""A fake Daraja and Africa's Talking, for mpesa-mcp."""

from enum import Enum, auto
from pathlib import Path

from .answers import SIDE_EFFECTS, Json
from .loopback import Loopback, Request, Response, UnknownPathError

HOSTS = ("api.safaricom.co.ke", "api.africastalking.com")
ACCESS_TOKEN = "marker-access-token"
ORGANIZATION = "Duka Letu"


class Behaviour(Enum):
    ACCEPT = auto()
    DECLINE = auto()
    HTTP_400 = auto()
    HTTP_503 = auto()
    DROP = auto()
    NOT_JSON = auto()


class Provider(Loopback):
    # How side effects are answered: in one of the usual ways, or with exactly this document.
    script: Behaviour | Json
    grants_tokens: bool
    # Every side-effect request that arrived, whatever it was answered.
    executed: list[Request]
    lookups: list[str]
    # The result code of each STK prompt that has ended, and the prompts that were asked about, by their ids.
    prompt_results: dict[str, str]
    prompt_queries: list[str]

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, *HOSTS)

    def reset(self) -> None:
        super().reset()
        self.script, self.grants_tokens = Behaviour.ACCEPT, True
        self.executed, self.lookups = [], []
        self.prompt_results, self.prompt_queries = {}, []

    def respond(self, request: Request) -> Response | None:
        match request.method, request.path:
            case "GET", "/oauth/v1/generate" if self.grants_tokens:
                # A token that is already stale keeps the server from carrying one between tests.
                return Response(200, {"access_token": ACCESS_TOKEN, "expires_in": "0"})
            case "GET", "/oauth/v1/generate":
                return Response(503, {"errorMessage": "Service unavailable"})
            case "GET", path if path.startswith("/v1/info/details/"):
                self.lookups.append(path)
                return Response(200, {"OrganizationName": ORGANIZATION})
            case "POST", path if path in SIDE_EFFECTS:
                self.executed.append(request)
                return self._follow_script(request)
            case "POST", "/mpesa/stkpushquery/v1/query":
                return self._report_prompt(request.body["CheckoutRequestID"])
        raise UnknownPathError

    def _report_prompt(self, reference: str) -> Response:
        code = self.prompt_results.get(reference)
        self.prompt_queries.append(reference)
        if code is None:
            return Response(500, {"errorCode": "500.001.1001", "errorMessage": "The transaction is being processed"})
        return Response(200, {"ResponseCode": "0", "CheckoutRequestID": reference, "ResultCode": code})

    def _follow_script(self, request: Request) -> Response | None:
        # Errors quote the caller's key, as a careless provider might.
        error = {"errorMessage": f"Cannot serve {request.headers.get('apiKey', 'this request')}"}
        match self.script:
            case Behaviour.ACCEPT | Behaviour.DECLINE as behaviour:
                return Response(200, SIDE_EFFECTS[request.path](request.body, behaviour is Behaviour.ACCEPT))
            case Behaviour.HTTP_400:
                return Response(400, error)
            case Behaviour.HTTP_503:
                return Response(503, error)
            case Behaviour.DROP:
                return None
            case Behaviour.NOT_JSON:
                return Response(200, b"<h1>Under maintenance</h1>")
            case document:
                return Response(200, document)
