"""A repository of the GitHub stand-in: what people do on it, and what the API answers for it."""

import itertools
import re
import subprocess
import tempfile
from datetime import UTC, datetime

PERMISSIONS = {"owner": "admin", "bot": "write", "writer": "write", "reader": "read"}
# The handler of each method and path, which are written as GitHub's description has them.
ROUTES = {}

_ids = itertools.count(2**33)


class Refusal(Exception):
    """Its arguments are the status and the body."""


def route(method, path):
    def register(handler):
        ROUTES[method, "/repos/{owner}/{repo}" + path] = handler
        return handler

    return register


def _now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _written(by, body, **more):
    return {"id": next(_ids), "user": {"login": by}, "body": body, **more}


class GitHubRepository:
    """Has the methods of `GiteaRepository`. Its commits are in a real bare repository."""

    def __init__(self, server, path):
        self.server = server
        self.path = path
        self.url = f"{server.url}/{path}.git"
        self.token = server.tokens["bot"]
        self.settings = {"kind": "github", "url": server.url, "token_env": "FORGE_ACCESS"}
        self.folder = server.folder / f"{path}.git"
        self.issues = {}
        self.pulls = {}
        self.edited_at = {}
        # Lists of comments, events and the like, by their kind and the issue or commit that has them.
        self.lists = {}
        self.logs = {}
        self.may_read_checks = True
        self.folder.mkdir(parents=True)
        self._git("init", "--bare", "--initial-branch=main")
        self._commit("main", None, "README.md", "A shop.\n")

    def url_for(self, user):
        return self.url.replace("://", f"://{user}:{self.server.tokens[user]}@")

    def open_issue(self, title, body="", by="reader"):
        number = len(self.issues) + 1
        page = f"{self.server.url}/{self.path}/issues/{number}"
        self.issues[number] = _written(by, body or None, number=number, title=title, html_url=page)
        self._update(number, state="open", labels=[])
        return number

    def edit_issue(self, number, by="reader", **fields):
        if "title" in fields:
            names = {"from": self.issues[number]["title"], "to": fields["title"]}
            self._add_event(number, "renamed", by, rename=names)
        if "body" in fields:
            self.edited_at[number] = _now()
        self._update(number, **fields)

    def set_label(self, number, label, by="writer"):
        self._add_event(number, "labeled", by, label={"name": label})
        self._update(number, labels=[*self.issues[number]["labels"], {"name": label}])

    def remove_label(self, number, label, by="writer"):
        self._add_event(number, "unlabeled", by, label={"name": label})
        self._update(number, labels=[each for each in self.issues[number]["labels"] if each["name"] != label])

    def comment(self, number, body, by="writer"):
        comment = _written(by, body, created_at=_now(), updated_at=_now())
        self._list("comments", number).append(comment)
        self._update(number)
        return comment["id"]

    def review(self, number, verdict, body, lines=(), by="writer"):
        review = _written(by, body, state=verdict.upper())
        for path, line, text in lines:
            hunk = self._git("diff", f"main...{self.pulls[number]['head']['ref']}", "--", path)
            place = {"path": path, "line": line, "diff_hunk": hunk[hunk.find("@@") :]}
            self._list("lines", number).append(
                _written(by, text, pull_request_review_id=review["id"], **place)
            )
        self._list("reviews", number).append(review)

    def set_status(self, commit, name, state, description=""):
        self._list("statuses", commit).append(
            {"context": name, "state": state, "description": description or None}
        )

    def add_check(self, commit, name, conclusion, *, log=None, annotations=(), **output):
        """With a `log`, it is a job of GitHub Actions."""
        id = next(_ids)
        app = {"slug": "other-ci" if log is None else "github-actions"}
        output["annotations_count"] = len(annotations)
        self.lists["annotations", id] = list(annotations)
        self.logs[id] = log
        check = {"id": id, "name": name, "conclusion": conclusion, "app": app, "output": output}
        self._list("checks", commit).append(check)

    def add_file(self, branch, path, text, by="writer", start=None):
        return self._commit(branch, start or branch, path, text)

    def merge(self, number):
        pull = self.pulls[number]
        self.close(number)
        tips = [pull["base"]["ref"], pull["head"]["sha"]]
        tree = self._git("merge-tree", "--write-tree", *tips)
        self._git(
            "branch",
            "-f",
            tips[0],
            self._git("commit-tree", tree, "-p", tips[0], "-p", tips[1], "-m", "Merge"),
        )
        pull["merged_at"] = _now()
        for closed in re.findall(r"(?im)\bcloses #(\d+)", pull["body"]):
            self.close(int(closed))

    def close(self, number):
        if number in self.pulls:
            self._refresh(self.pulls[number])["state"] = "closed"
        self._update(number, state="closed")

    def list_pulls(self):
        return list(reversed(self.pulls.values()))

    def list_comments(self, number):
        return [comment["body"] for comment in self._list("comments", number)]

    def list_branches(self):
        lines = self._git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in lines.splitlines())

    @route("GET", "")
    def _get_repository(self):
        return {"default_branch": "main"}

    @route("GET", "/collaborators/{username}/permission")
    def _get_permission(self, username):
        return {"permission": PERMISSIONS[username]}

    @route("GET", "/issues")
    def _get_issues(self, state, labels=""):
        wanted = set(filter(None, labels.lower().split(",")))
        return [
            issue
            for issue in reversed(self.issues.values())
            if issue["state"] == state and wanted <= {label["name"].lower() for label in issue["labels"]}
        ]

    @route("GET", "/issues/{issue_number}")
    def _get_issue(self, issue_number):
        return self.issues[issue_number]

    @route("GET", "/issues/{issue_number}/events")
    def _get_events(self, issue_number):
        return self._list("events", issue_number)

    @route("GET", "/issues/{issue_number}/comments")
    def _get_comments(self, issue_number):
        return self._list("comments", issue_number)

    @route("POST", "/issues/{issue_number}/comments")
    def _post_comment(self, issue_number, body):
        self.comment(issue_number, body, by="bot")
        return self._list("comments", issue_number)[-1]

    @route("POST", "/pulls")
    def _post_pull(self, head, base, title, body, draft):
        if any(pull["state"] == "open" for pull in self._get_pulls("all", f"owner:{head}")):
            cause = {"code": "custom", "message": f"A pull request already exists for owner:{head}."}
            raise Refusal(422, {"message": "Validation Failed", "errors": [cause]})
        number = self.open_issue(title, body, by="bot")
        page = f"{self.server.url}/{self.path}/pull/{number}"
        self._update(number, pull_request={"html_url": page})
        pull = {"number": number, "html_url": page, "state": "open", "title": title, "body": body}
        pull["node_id"] = f"{self.path}#{number}"
        self.pulls[number] = {**pull, "draft": draft, "head": {"ref": head}, "base": {"ref": base}}
        return self._refresh(self.pulls[number])

    @route("GET", "/pulls")
    def _get_pulls(self, state, head):
        return [self._refresh(pull) for pull in self.list_pulls() if f"owner:{pull['head']['ref']}" == head]

    @route("GET", "/pulls/{pull_number}")
    def _get_pull(self, pull_number):
        return self._refresh(self.pulls[pull_number])

    @route("GET", "/pulls/{pull_number}/reviews")
    def _get_reviews(self, pull_number):
        return self._list("reviews", pull_number)

    @route("GET", "/pulls/{pull_number}/comments")
    def _get_line_comments(self, pull_number):
        return self._list("lines", pull_number)

    @route("GET", "/commits/{ref}/status")
    def _get_statuses(self, ref):
        return {"statuses": list({each["context"]: each for each in self._list("statuses", ref)}.values())}

    @route("GET", "/commits/{ref}/check-runs")
    def _get_checks(self, ref, filter):
        if not self.may_read_checks:
            raise Refusal(403, {"message": "Resource not accessible by personal access token"})
        return {"check_runs": self._list_latest_checks(ref)}

    @route("GET", "/check-runs/{check_run_id}/annotations")
    def _get_annotations(self, check_run_id):
        return self._list("annotations", check_run_id)

    @route("GET", "/actions/runs")
    def _get_runs(self, head_sha):
        run_id = next(_ids)
        jobs = [check for check in self._list_latest_checks(head_sha) if self.logs[check["id"]] is not None]
        self.lists["jobs", run_id] = [{key: job[key] for key in ("id", "name", "conclusion")} for job in jobs]
        return {"workflow_runs": [{"id": run_id}]}

    @route("GET", "/actions/runs/{run_id}/jobs")
    def _get_jobs(self, run_id):
        return {"jobs": self._list("jobs", run_id)}

    @route("GET", "/actions/jobs/{job_id}/logs")
    def _get_log(self, job_id):
        if not self.logs[job_id]:
            raise Refusal(410, {"message": "Gone"})
        return self.logs[job_id]

    def _list_latest_checks(self, commit):
        return list({check["name"]: check for check in self._list("checks", commit)}.values())

    def _list(self, kind, subject):
        return self.lists.setdefault((kind, subject), [])

    def _add_event(self, number, event, by, **more):
        common = {"id": next(_ids), "event": event, "actor": {"login": by}, "created_at": _now()}
        self._list("events", number).append(common | more)

    def _update(self, number, **fields):
        self.issues[number] |= {**fields, "updated_at": _now()}

    def _refresh(self, pull):
        if pull["state"] == "open":
            pull["head"]["sha"] = self._git("rev-parse", pull["head"]["ref"])
        return pull

    def _commit(self, branch, parent, path, text):
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            blob = self._git("hash-object", "-w", "--stdin", input=text)
            self._git("read-tree", parent or "--empty", **index)
            self._git("update-index", "--add", "--cacheinfo", f"100644,{blob},{path}", **index)
            tree = self._git("write-tree", **index)
        commit = self._git("commit-tree", tree, *(["-p", parent] if parent else []), "-m", f"Add {path}")
        self._git("update-ref", f"refs/heads/{branch}", commit)
        return commit

    def _git(self, *arguments, input="", **variables):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
        env = self.server.git_env | variables
        return subprocess.check_output(command, cwd=self.folder, input=input, env=env, text=True).strip()
