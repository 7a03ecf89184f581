"""The client that openapi-typescript generates with its defaults, under the real compiler."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from support import ROOT, http, need

from turnkeeper.testing import say

MANUAL = "\n".join(page.read_text() for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))))
PRELUDE = """
import createClient from "openapi-fetch";
import type { components, paths } from "./turnkeeper.js";
const api = createClient<paths>();
const params = { path: { session: "fix" } };
"""
CHECKS = """
api.POST("/v1/sessions/{session}/turns", { params, body: { input: [{ type: "text", text: "hi" }] } });
api.POST("/v1/sessions/{session}/turns", {
  params, body: { input: "hi", output_schema: { type: "object" }, options: { model: "m" } },
});
api.PATCH("/v1/sessions/{session}", { params, body: { model: "m" } });
api.POST("/v1/sessions", { body: { empty: true, skills: [{ name: "s", instructions: "i" }] } });
api.POST("/v1/tasks", { body: { workspace: "/srv/repo", input: "hi", check: "make test" } });
api.POST("/v1/tokens", { body: { name: "alice" } });
// @ts-expect-error: a turn needs its input.
api.POST("/v1/sessions/{session}/turns", { params, body: {} });
// @ts-expect-error: that is not one of the choices.
api.POST("/v1/sessions/{session}/turns", { params, body: { input: "hi", if_busy: "later" } });

type Streamed<P extends "/v1/events" | "/v1/sessions/{session}/events"> =
  paths[P]["get"]["responses"][200]["content"]["text/event-stream"];
export function read(event: Streamed<"/v1/events"> | Streamed<"/v1/sessions/{session}/events">): string {
  // @ts-expect-error: its type is not known yet.
  const early: string = event.data.text;
  return event.type === "message.delta" && event.data ? event.data.text : early;
}
// An answer's fields are all there, whatever their defaults.
export const count = (turn: components["schemas"]["Turn"]): number => turn.usage.total_tokens;
"""


def translate_curl_requests(templates):
    """The manual's requests that have a JSON body, as calls of the client."""
    for path, body in re.findall(r"curl .*\$URL(/v1/\S+) (?:\\\n +)?-d '(\{.*\})'", MANUAL):
        template = next(each for each in templates if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", each), path))
        names = dict.fromkeys(re.findall(r"\{(\w+)\}", template), "x")
        params = json.dumps({"path": names} if names else {})
        yield f'api.POST("{template}", {{ params: {params}, body: {body} }});'


def test_the_manuals_requests_compile_and_its_program_runs(rig, model, tmp_path):
    generator = Path(need(shutil.which("openapi-typescript"), "openapi-typescript is not on the PATH"))
    (tmp_path / "node_modules").symlink_to(generator.parent.parent)
    with http(rig) as api:
        document = api.get("/openapi.json").json()
    requests = list(translate_curl_requests(document["paths"]))
    assert len(requests) >= 3
    (program,) = re.findall(r"```ts\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    for name, content in {
        "package.json": '{"type": "module"}',
        "openapi.json": json.dumps(document),
        "requests.ts": "\n".join((PRELUDE, *requests, CHECKS)),
        "manual.ts": program,
        "node.d.ts": "declare const process: { env: Record<string, string> };",
    }.items():
        (tmp_path / name).write_text(content)

    def run(*command, **variables):
        done = subprocess.run(command, cwd=tmp_path, env=rig.env | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(generator, "openapi.json", "-o", "turnkeeper.ts")
    flags = ("--strict", "--module", "nodenext", "--target", "es2022", "--typeRoots", "none")
    run(generator.with_name("tsc"), *flags, "requests.ts", "manual.ts", "node.d.ts")
    model.script(say("Hello."))
    server = json.loads((rig.data / "server.json").read_text())
    assert (
        run("node", "manual.js", TURNKEEPER_URL=server["url"], TURNKEEPER_TOKEN=server["token"]) == "Hello.\n"
    )
