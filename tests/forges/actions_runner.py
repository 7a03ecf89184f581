"""Plays a runner of Gitea Actions, so that Gitea has a real failed job with a log."""

from support import eventually

WORKFLOW = """
name: CI
on: {push: {branches: ["turnkeeper/**"]}}
jobs:
  tests:
    runs-on: any
    steps:
      - run: make test
"""
_NOW = "2026-01-01T00:00:00Z"


class ActionsRunner:
    def __init__(self, hosted):
        self._hosted = hosted
        self._headers = {}
        token = hosted.call("owner", "POST", "/actions/runners/registration-token")["token"]
        runner = self._call("Register", name="tests", token=token, labels=["any"])["runner"]
        self._headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def fail_job(self, commit, *lines):
        def take_job():
            task = self._call("FetchTask").get("task")
            return task and task["context"]["sha"] == commit and task["id"]

        job = eventually(take_job)
        self._call(
            "UpdateLog", taskId=job, rows=[{"time": _NOW, "content": line} for line in lines], noMore=True
        )
        self._call("UpdateTask", state={"id": job, "result": "RESULT_FAILURE", "stoppedAt": _NOW})

    def _call(self, method, **body):
        server = self._hosted.server
        url = f"{server.url}/api/actions/runner.v1.RunnerService/{method}"
        answer = server.http.post(url, json=body, headers=self._headers)
        assert answer.is_success, answer.text
        return answer.json()
