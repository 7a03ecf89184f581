"""A stand-in for a GitHub Enterprise Server, on loopback.

Each REST request and each answer is checked against GitHub's description. It does not describe a wrong token,
a rate limit, most 304s or GraphQL; those follow GitHub's documentation.
"""

import base64
import hashlib
import json
import os
import secrets
import subprocess
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from forges.github_description import compile_template
from forges.github_repository import PERMISSIONS, ROUTES, GitHubRepository, Refusal

_ROOT = "/api/v3"


class GitHubServer(ThreadingHTTPServer):
    def __init__(self, folder, description):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.folder = folder
        self.description = description
        self.git_env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.tokens = {user: f"stand-in-{secrets.token_hex(12)}" for user in PERMISSIONS}
        self.repositories = {}
        self.downloads = {}
        # The path and the status of each answer.
        self.answered = []
        # Each is the status, headers and body that a coming REST request gets instead.
        self.interruptions = []
        # So that every list needs paging.
        self.page_size = 3
        self.repeats_links = True
        self.has_graphql = True
        self.violations = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        assert not self.violations, self.violations[0]

    def create_repository(self):
        path = f"owner/shop-{secrets.token_hex(3)}"
        self.repositories[path] = GitHubRepository(self, path)
        return self.repositories[path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.url = urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, headers, body = self._answer()
        except Exception:
            self.server.violations.append(f"{self.command} {self.path}\n{traceback.format_exc()[:3000]}")
            status, headers, body = 400, {}, {"message": self.server.violations[-1]}
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.server.answered.append((self.url.path, status))
        # A test may have killed the caller.
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def _answer(self):
        if self.url.path in self.server.downloads:
            assert "Authorization" not in self.headers, "the token went to where logs are kept"
            return 200, {}, self.server.downloads[self.url.path].encode()
        user = self._find_user()
        if user is None:
            return 401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, {"message": "Bad credentials"}
        if self.url.path == "/api/graphql":
            request = json.loads(self.body)
            is_mutation = "markPullRequestReadyForReview" in request["query"]
            return (self._mark_ready if is_mutation else self._answer_graphql)(**request["variables"])
        if not self.url.path.startswith(_ROOT):
            return self._run_git(user)
        return self.server.interruptions.pop(0) if self.server.interruptions else self._answer_rest()

    def _find_user(self):
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "basic":
            given = base64.b64decode(given).decode().partition(":")[2]
        return next((user for user, token in self.server.tokens.items() if token == given), None)

    def _mark_ready(self, id):
        path, number = id.split("#")
        self.server.repositories[path].pulls[int(number)]["draft"] = False
        return 200, {}, {"data": {"markPullRequestReadyForReview": {"clientMutationId": None}}}

    def _answer_graphql(self, owner, name, number):
        if not self.server.has_graphql:
            return 200, {}, {"data": {"repository": None}, "errors": [{"message": "Not accessible"}]}
        issue = {"lastEditedAt": self.server.repositories[f"{owner}/{name}"].edited_at.get(number)}
        return 200, {}, {"data": {"repository": {"issue": issue}}}

    def _answer_rest(self):
        assert self.headers["User-Agent"] and self.headers["Accept"] == "application/vnd.github+json"
        ((template, match),) = (
            (template, match)
            for method, template in ROUTES
            if method == self.command
            and (match := compile_template(_ROOT + template).fullmatch(self.url.path))
        )
        description = self.server.description
        operation = description.find_operation(self.command, template)
        query = dict(parse_qsl(self.url.query))
        body = json.loads(self.body) if self.body else None
        description.check_request(operation, query, body)
        place = {
            name: int(text) if name.endswith(("_id", "_number")) else unquote(text)
            for name, text in match.groupdict().items()
        }
        filters = {name: text for name, text in query.items() if name not in ("page", "per_page")}
        try:
            repository = self.server.repositories[f"{place.pop('owner')}/{place.pop('repo')}"]
            found = ROUTES[self.command, template](repository, **place, **filters, **(body or {}))
        except KeyError:
            return 404, {}, description.complete_answer(operation, 404, {"message": "Not Found"})
        except Refusal as refusal:
            status, given = refusal.args
            is_described = str(status) in operation["responses"]
            return (
                status,
                {},
                description.complete_answer(operation, status, given) if is_described else given,
            )
        if isinstance(found, str):
            address = f"/downloads/{secrets.token_hex(8)}"
            self.server.downloads[address] = found
            return (
                302,
                {"Location": self.server.url + address},
                description.complete_answer(operation, 302, b""),
            )
        if self.command == "POST":
            return 201, {}, description.complete_answer(operation, 201, found)
        is_paged = any(each.get("$ref", "").endswith("/per-page") for each in operation["parameters"])
        page, headers = self._cut_page(found, query) if is_paged else (found, {})
        headers["ETag"] = f'W/"{hashlib.sha256(json.dumps(page).encode()).hexdigest()}"'
        if self.headers["If-None-Match"] == headers["ETag"]:
            return 304, headers if self.server.repeats_links else {}, b""
        return 200, headers, description.complete_answer(operation, 200, page)

    def _cut_page(self, found, query):
        if isinstance(found, dict):
            ((name, items),) = found.items()
            page, headers = self._cut_page(items, query)
            return {"total_count": len(items), name: page}, headers
        number = int(query.get("page", 1))
        size = min(int(query.get("per_page", 30)), self.server.page_size)
        # GitHub's links name the repository by its id.
        link = f"{self.server.url}{_ROOT}/repositories/1/list?{urlencode({**query, 'page': number + 1})}"
        headers = {"Link": f'<{link}>; rel="next"'} if len(found) > number * size else {}
        return found[(number - 1) * size : number * size], headers

    def _run_git(self, user):
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": user if PERMISSIONS[user] != "read" else "",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": self.url.path,
            "QUERY_STRING": self.url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        env = self.server.git_env | variables
        done = subprocess.run(["git", "http-backend"], input=self.body, env=env, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body
