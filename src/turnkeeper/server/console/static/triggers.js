// The list of triggers, and the form that adds one.

import { postOnce } from "./api.js";
import { onSubmit } from "./controls.js";
import { $ } from "./dom.js";
import { keepLive } from "./page.js";
import { readTask } from "./task-form.js";

$("[name=timezone]").defaultValue = Intl.DateTimeFormat().resolvedOptions().timeZone;

onSubmit("create-trigger", async ({ values: { name, cron, timezone, label, ...task } }) => {
  const trigger = { name, cron, timezone: cron && timezone, label, task: { input: "", ...readTask(task) } };
  location.assign(`/triggers/${(await postOnce("/v1/triggers", trigger)).id}`);
});

keepLive();
