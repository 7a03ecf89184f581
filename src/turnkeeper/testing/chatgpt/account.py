"""A made-up ChatGPT account: its tokens, and the usage windows of its plan."""

import base64
import json
import secrets
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from turnkeeper.testing.steps import Gate, HttpFault, Json, ModelRequest, Step

ACCOUNT_ID = "account-scripted"
TOKEN_SECONDS = 10 * 24 * 3600


@dataclass
class UsageWindow:
    """At 100 percent the model refuses, until `resets_at` (Unix time) empties the window."""

    minutes: int
    used_percent: float = 0
    resets_at: int = 0

    def roll_over(self) -> None:
        if time.time() >= self.resets_at:
            self.used_percent = 0
            self.resets_at = int(time.time()) + self.minutes * 60


class Account:
    """A ChatGPT account. Each refresh token works once, so a login that misses a renewal is lost.

    - `primary` and `secondary` are the usage windows, with `used_percent`, `minutes` and `resets_at`.
    - With the `plan` "enterprise", Codex obeys `requirements`, the text of a `requirements.toml`. After
      changing the plan, call the backend's `log_in(rig.codex_home)`.
    - `renewals` counts renewals, and `reuses` counts spent refresh tokens that were sent again.
    - `renewal_gate` is a `Gate` that holds a renewal's answer, after the old refresh token is spent.
    """

    def __init__(self) -> None:
        self.primary = UsageWindow(5 * 60)
        self.secondary = UsageWindow(7 * 24 * 60)
        self.plan = "plus"
        self.requirements = ""
        self.renewals = 0
        self.reuses = 0
        self.renewal_gate: Gate | None = None
        self._access_tokens: set[str] = set()
        self._refresh_tokens: set[str] = set()
        self._lock = threading.Lock()
        self.report_windows()

    def log_in(self, expires_in: float = TOKEN_SECONDS) -> Json:
        """Return the contents of a new `auth.json`."""
        return {
            "auth_mode": "chatgpt",
            "last_refresh": datetime.now(UTC).isoformat(),
            "tokens": {**self._issue_tokens(expires_in), "account_id": ACCOUNT_ID},
        }

    def expire_tokens(self) -> None:
        """Refuse every access token issued so far, which makes Codex renew its login."""
        self._access_tokens.clear()

    def reach_limit(self, resets_in: float = 3600) -> int:
        """Use up the primary window, and return when it resets."""
        self.primary.resets_at = int(time.time() + resets_in) + 1
        self.primary.used_percent = 100
        return self.primary.resets_at

    def usage_limit(self, resets_in: float = 3600) -> Step:
        """Return a step that reaches the limit, so that a turn meets it in the middle of its work."""

        def step(_: ModelRequest) -> Iterable[Json]:
            raise _refuse_until(self.reach_limit(resets_in), self.plan)

        return step

    def accepts(self, login: Json) -> bool:
        """Return whether this `auth.json` can still be renewed."""
        return login["tokens"]["refresh_token"] in self._refresh_tokens

    def renew(self, refresh_token: str) -> Json:
        with self._lock:
            if refresh_token not in self._refresh_tokens:
                self.reuses += 1
                raise HttpFault(401, {"code": "refresh_token_reused", "message": "That token is spent."})
            self._refresh_tokens.remove(refresh_token)
            self.renewals += 1
        if self.renewal_gate:
            self.renewal_gate.hold()
        return self._issue_tokens(TOKEN_SECONDS)

    def check_token(self, authorization: str) -> None:
        if authorization.removeprefix("Bearer ") not in self._access_tokens:
            raise HttpFault(401, {"code": "token_expired", "message": "That token has expired."})

    def check_limits(self) -> None:
        windows = self.report_windows().values()
        if resets := [window["reset_at"] for window in windows if window["used_percent"] >= 100]:
            raise _refuse_until(max(resets), self.plan)

    def report_windows(self) -> dict[str, Json]:
        """Return both windows as the websocket sends them."""
        report = {}
        for name, window in (("primary", self.primary), ("secondary", self.secondary)):
            window.roll_over()
            report[name] = {
                "used_percent": window.used_percent,
                "window_minutes": window.minutes,
                "reset_at": window.resets_at,
            }
        return report

    def usage_headers(self) -> dict[str, str]:
        return {
            f"x-codex-{name}-{key.replace('_', '-')}": str(value)
            for name, window in self.report_windows().items()
            for key, value in window.items()
        }

    def _issue_tokens(self, expires_in: float) -> Json:
        access = _make_jwt(expires_in, self.plan)
        refresh = f"refresh-{secrets.token_hex(16)}"
        self._access_tokens.add(access)
        self._refresh_tokens.add(refresh)
        return {
            "id_token": _make_jwt(expires_in, self.plan),
            "access_token": access,
            "refresh_token": refresh,
        }


def _refuse_until(resets_at: int, plan: str) -> HttpFault:
    return HttpFault(429, {"type": "usage_limit_reached", "plan_type": plan, "resets_at": resets_at})


def _make_jwt(expires_in: float, plan: str) -> str:
    """Make a token with no real signature. Codex only reads its claims."""
    claims = {
        "exp": int(time.time() + expires_in),
        "email": "test@example.invalid",
        "https://api.openai.com/auth": {
            "chatgpt_account_id": ACCOUNT_ID,
            "chatgpt_user_id": "user-scripted",
            "chatgpt_plan_type": plan,
        },
    }
    parts = (json.dumps({"alg": "none"}).encode(), json.dumps(claims).encode(), secrets.token_bytes(16))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
