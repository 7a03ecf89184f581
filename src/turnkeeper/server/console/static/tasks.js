// The list of tasks, and the form that starts one or a batch.

import { postOnce } from "./api.js";
import { onSubmit } from "./controls.js";
import { $, $$ } from "./dom.js";
import { keepLive } from "./page.js";

const list = $("#task-list");

function addTask() {
  list.append($("#task-fields").content.cloneNode(true));
  $("textarea", list.lastElementChild).focus();
}

addTask();
$("#add-task").addEventListener("click", addTask);
list.addEventListener("click", ({ target }) => {
  if (!("removes" in target.dataset)) return;
  target.closest("fieldset").remove();
  $("#add-task").focus();
});

const toNumber = (text) => text && Number(text);

onSubmit("create-tasks", async ({ values: { batch, jobs, attempts, best_of, protect, agent, model, ...rest } }) => {
  const shared = {
    ...rest,
    attempts: toNumber(attempts),
    best_of: toNumber(best_of),
    protect: protect?.split("\n").map((line) => line.trim()).filter(Boolean),
    options: { agent, model },
  };
  const tasks = $$("fieldset", list).map((fields) => ({
    ...shared,
    input: $("[data-task=input]", fields).value,
    name: $("[data-task=name]", fields).value.trim() || undefined,
  }));
  if (tasks.length === 1) return location.assign(`/tasks/${(await postOnce("/v1/tasks", tasks[0])).id}`);
  const { items } = await postOnce("/v1/batches", { tasks, name: batch, jobs: toNumber(jobs) });
  location.assign(`/tasks?${new URLSearchParams({ batch: items[0].batch })}`);
});

keepLive();
