"""A real Gitea on loopback, and what people do on it."""

import base64
import os
import secrets
import shutil
import subprocess

import httpx2
from support import eventually

from turnkeeper.testing.services import Daemon, accepts, free_port

CONFIG = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = 3
[cron.update_checker]
ENABLED = false
[queue]
; The default, on disk, is polled with pauses of up to two seconds.
TYPE = channel
BATCH_LENGTH = 1
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
"""
# Between the questions of a test that waits. At the usual pace, they would keep Gitea busy.
PAUSE = 0.25
PASSWORD = "not-a-secret-1"
# `owner` has the repositories. Turnkeeper's token is `bot`'s, who may write, as `writer` may.
USERS = ("owner", "bot", "writer", "reader")


class GiteaServer(Daemon):
    """Its pages have three items, so that every list needs paging."""

    kind = "gitea"

    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        (folder / "app.ini").write_text(CONFIG.format(folder=folder, port=port))
        gitea = [shutil.which("gitea"), "--config", str(folder / "app.ini")]
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "USER": "git"}
        admin = (
            f"admin user create --admin --username admin --password {PASSWORD} --email admin@example.invalid"
        )
        for command in ("migrate", admin):
            subprocess.run([*gitea, *command.split()], env=env, cwd=folder, check=True, capture_output=True)
        super().__init__([*gitea, "web"], folder / "gitea.log", lambda: accepts(port), env)
        self.tokens = {}
        self.http = httpx2.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=120)

    def start(self):
        super().start()
        for name in USERS if not self.tokens else ():
            user = {"username": name, "password": PASSWORD, "email": f"{name}@example.invalid"}
            self.call("admin", "POST", "/admin/users", **user, must_change_password=False)
            self.tokens[name] = self.call(name, "POST", f"/users/{name}/tokens", name="all", scopes=["all"])[
                "sha1"
            ]

    def __exit__(self, *_):
        self.http.close()
        self.stop(9)

    def call(self, user, method, path, /, **body):
        auth = (user, self.tokens.get(user, PASSWORD))
        answer = self.http.request(method, path, json=body or None, auth=auth)
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def create_repository(self):
        """Make a private repository whose `main` has one commit."""
        name = f"shop-{secrets.token_hex(3)}"
        self.call(
            "owner", "POST", "/user/repos", name=name, private=True, auto_init=True, default_branch="main"
        )
        repository = GiteaRepository(self, f"owner/{name}")
        for user, permission in (("bot", "write"), ("writer", "write"), ("reader", "read")):
            repository.call("owner", "PUT", f"/collaborators/{user}", permission=permission)
        return repository


class GiteaRepository:
    """Another forge's tests need a class with these methods, but for `call`."""

    def __init__(self, server, path):
        self.server = server
        self.path = path
        self.url = f"{server.url}/{path}.git"
        self.token = server.tokens["bot"]
        # For config.toml, as `[forges.NAME]`.
        self.settings = {"kind": server.kind, "url": server.url, "token_env": "FORGE_ACCESS"}

    def call(self, user, method, path, /, **body):
        return self.server.call(user, method, f"/repos/{self.path}{path}", **body)

    def url_for(self, user):
        return self.url.replace("://", f"://{user}:{self.server.tokens[user]}@")

    def open_issue(self, title, body="", by="reader"):
        return self.call(by, "POST", "/issues", title=title, body=body)["number"]

    def edit_issue(self, number, by="reader", **fields):
        self.call(by, "PATCH", f"/issues/{number}", **fields)

    def set_label(self, number, label, by="writer"):
        self.call(by, "POST", f"/issues/{number}/labels", labels=[self._ensure_label(label)])

    def remove_label(self, number, label, by="writer"):
        self.call(by, "DELETE", f"/issues/{number}/labels/{self._ensure_label(label)}")

    def _ensure_label(self, name):
        known = {label["name"]: label["id"] for label in self.call("owner", "GET", "/labels")}
        return known.get(name) or self.call("owner", "POST", "/labels", name=name, color="#00aabb")["id"]

    def comment(self, number, body, by="writer"):
        return self.call(by, "POST", f"/issues/{number}/comments", body=body)["id"]

    def review(self, number, verdict, body, lines=(), by="writer"):
        """`lines` are (path, line, text). A verdict of `pending` leaves the review unsent."""
        event = {"changes_requested": "REQUEST_CHANGES", "commented": "COMMENT"}.get(verdict, verdict.upper())
        comments = [{"path": path, "new_position": line, "body": text} for path, line, text in lines]
        self.call(by, "POST", f"/pulls/{number}/reviews", event=event, body=body, comments=comments)

    def reply(self, number, review, path, line, text, by):
        """Answer a line comment, which only the web pages can do."""
        with httpx2.Client(base_url=self.server.url, trust_env=False, timeout=120) as browser:
            browser.post("/user/login", data={"user_name": by, "password": PASSWORD})
            browser.get("/")
            place = {"origin": "timeline", "side": "proposed", "path": path, "line": line, "reply": review}
            form = {"_csrf": browser.cookies["_csrf"], "single_review": "true", "content": text, **place}
            browser.post(f"/{self.path}/pulls/{number}/files/reviews/comments", data=form).raise_for_status()

    def set_status(self, commit, name, state, description=""):
        self.call("writer", "POST", f"/statuses/{commit}", context=name, state=state, description=description)

    def add_file(self, branch, path, text, by="writer", start=None):
        """Commit a new file to a branch, which is made from `start` if that is given."""
        place = {"branch": start, "new_branch": branch} if start else {"branch": branch}
        content = base64.b64encode(text.encode()).decode()
        return self.call(by, "POST", f"/contents/{path}", content=content, **place)["commit"]["sha"]

    def merge(self, number):
        # Gitea refuses while it is still testing the pull request for conflicts.
        path = f"/repos/{self.path}/pulls/{number}/merge"
        auth = ("owner", self.server.tokens["owner"])
        eventually(
            lambda: self.server.http.post(path, json={"Do": "merge"}, auth=auth).is_success, pause=PAUSE
        )

    def close(self, number):
        self.call("owner", "PATCH", f"/issues/{number}", state="closed")

    def list_pulls(self):
        """Return the three newest, each with `number`, `title`, `body` and `draft`."""
        return self.call("owner", "GET", "/pulls?state=all")

    def list_comments(self, number):
        return [comment["body"] for comment in self.call("owner", "GET", f"/issues/{number}/comments")]

    def list_branches(self):
        refs = self.call("owner", "GET", "/git/refs/heads")
        return {ref["ref"].removeprefix("refs/heads/"): ref["object"]["sha"] for ref in refs}
