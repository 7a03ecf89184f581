"""Signing browsers in and out, and who a request acts as."""

from urllib.parse import urlencode

from fastapi import Request, Response

from turnkeeper.api.auth import Caller, NewSignIn, SignIn, SignInLink
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.sessions import Body, Page
from turnkeeper.server.context import Rt, TheCaller
from turnkeeper.server.routing import Router, json_response, read_body
from turnkeeper.store import sign_ins

router = Router(prefix="")

MAX_TRADE_BYTES = 1024


class Trade(Body, frozen=True):
    code: str


def _get_bearer(request: Request) -> str:
    return request.headers["authorization"].partition(" ")[2]


@router.route("GET", "/v1/caller", members=True)
async def get_caller(caller: TheCaller) -> Caller:
    """Get the name and the rights of the token that this request acts as."""
    return caller


@router.route("GET", "/v1/sign-ins", members=True)
async def list_sign_ins(request: Request, rt: Rt, caller: TheCaller) -> Page[SignIn]:
    """List the browsers that are signed in. A member gets only those of their own token."""
    return Page(
        await sign_ins.list_visible(rt.database, caller, rt.settings.token or "", _get_bearer(request))
    )


@router.route("POST", "/v1/sign-ins", 201, members=True)
async def create_sign_in(request: Request, rt: Rt, body: NewSignIn) -> SignInLink:
    """Make a link that signs one browser in to the console, with the caller's rights."""
    code = await sign_ins.issue_code(rt.database, request.state.token_digest)
    query = urlencode({"code": code} if body.next == "/" else {"code": code, "next": body.next})
    return SignInLink(f"/sign-in?{query}", sign_ins.CODE_SECONDS)


@router.route("DELETE", "/v1/sign-ins/current", 204, members=True)
async def sign_out(request: Request, rt: Rt) -> None:
    """End the sign-in whose secret this request carries."""
    await sign_ins.sign_out(rt.database, _get_bearer(request))


@router.route("DELETE", "/v1/sign-ins/{sign_in}", 204, members=True)
async def end_sign_in(request: Request, rt: Rt, caller: TheCaller, sign_in: str) -> None:
    """Sign a browser out."""
    visible = await list_sign_ins(request, rt, caller)
    found = next((each for each in visible.items if each.id == sign_in), None)
    if found is None:
        raise TurnkeeperError.of("not_found", f"There is no sign-in {sign_in!r}.", hint="It may have ended.")
    await sign_ins.end(rt.database, found)


@router.api.post("/sign-in", include_in_schema=False)
async def trade_code(request: Request, rt: Rt) -> Response:
    """Trade a sign-in code for a browser's secret.

    The link's page calls this. Fetching the link, as a chat's preview does, does not spend it.
    """
    trade = await read_body(request, Trade, MAX_TRADE_BYTES)
    secret = await sign_ins.trade_code(rt.database, trade.code, request.headers.get("user-agent", ""))
    if secret is None:
        detail = "This sign-in link has been used, or has expired."
        raise TurnkeeperError.of("unauthorized", detail, hint="Run `turnkeeper ui` for a new one.")
    return json_response({"secret": secret})
