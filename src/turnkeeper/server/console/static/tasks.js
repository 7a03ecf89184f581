// The list of tasks, and the form that starts one or a batch.

import { postOnce } from "./api.js";
import { onSubmit } from "./controls.js";
import { $, $$ } from "./dom.js";
import { keepLive } from "./page.js";
import { readTask, toNumber } from "./task-form.js";

const list = $("#task-list");

function addTask() {
  list.append($("#task-fields").content.cloneNode(true));
  $("textarea", list.lastElementChild).focus();
}

addTask();
$("#add-task").addEventListener("click", addTask);
$("#new-task").addEventListener("reset", () => $$("fieldset + fieldset", list).forEach((fields) => fields.remove()));
list.addEventListener("click", ({ target }) => {
  if (!("removes" in target.dataset)) return;
  target.closest("fieldset").remove();
  $("#add-task").focus();
});

onSubmit("create-tasks", async ({ values: { batch, jobs, ...shared } }) => {
  const tasks = $$("fieldset", list).map((fields) => ({
    ...readTask(shared),
    input: $("[data-task=input]", fields).value,
    name: $("[data-task=name]", fields).value.trim() || undefined,
  }));
  if (tasks.length === 1) return location.assign(`/tasks/${(await postOnce("/v1/tasks", tasks[0])).id}`);
  const { items } = await postOnce("/v1/batches", { tasks, name: batch, jobs: toNumber(jobs) });
  location.assign(`/tasks?${new URLSearchParams({ batch: items[0].batch })}`);
});

keepLive();
