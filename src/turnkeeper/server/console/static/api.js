// Calls to the server. The secret is kept in localStorage, which only this origin can read:
// a cookie would also go to every other port of this host.

const SECRET = "turnkeeper.secret.v1";
const RESEND_FOR_MS = 30_000;

export const secret = {
  get: () => localStorage.getItem(SECRET),
  set: (value) => localStorage.setItem(SECRET, value),
  forget: () => localStorage.removeItem(SECRET),
  onChange: (listener) => addEventListener("storage", (event) => event.key === SECRET && listener()),
};

/** Carries a problem in the shape of the server's error catalogue. */
export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }

  get unreachable() {
    return this.problem.code === "server_unreachable";
  }
}

const unreachable = () =>
  new Refusal({
    code: "server_unreachable",
    status: 503,
    title: "The server cannot be reached",
    detail: "It may or may not have acted on the request.",
    hint: "Start it with `turnkeeper ui`. This page reconnects by itself.",
    retryable: true,
  });

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Resolves to the answer, read as "json", "text" or "blob". Rejects with a Refusal. */
export async function call(method, path, { body, key, signal, read = "json" } = {}) {
  const headers = { Authorization: `Bearer ${secret.get()}` };
  if (key) headers["Idempotency-Key"] = key;
  if (body) headers["Content-Type"] = "application/json";
  let problem;
  try {
    const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
    if (response.ok) return await response[read]();
    problem = await response.json();
  } catch {
    throw unreachable();
  }
  // Anything else is a proxy's word that the server is away.
  throw problem?.code ? new Refusal(problem) : unreachable();
}

// The keys of requests whose answers never came, so that trying again by hand doubles nothing either.
const unanswered = new Map();

/** Posts with an idempotency key, and again until the server answers, as after a restart. */
export async function postOnce(path, body) {
  const request = JSON.stringify([path, body]);
  const key = unanswered.get(request) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  const deadline = Date.now() + RESEND_FOR_MS;
  unanswered.delete(request);
  for (;;) {
    try {
      return await call("POST", path, { body, key });
    } catch (error) {
      if (!error.unreachable) throw error;
      if (Date.now() > deadline) {
        unanswered.set(request, key);
        throw error;
      }
      await sleep(500);
    }
  }
}
