// Reads the fields of templates/task-form.html.

export const toNumber = (text) => text && Number(text);

const split = (text = "", separator) => text.split(separator).map((part) => part.trim()).filter(Boolean);

/** Returns a task's request, but for its input and its name. */
export function readTask({ attempts, best_of, protect, agents, model, ...rest }) {
  return {
    ...rest,
    attempts: toNumber(attempts),
    best_of: toNumber(best_of),
    protect: split(protect, "\n"),
    agents: split(agents, /[\s,]/),
    options: { model },
  };
}
