// Calls to the server. The secret is kept in localStorage, which only this origin can read:
// a cookie would also go to every other port of this host.

const SECRET = "turnkeeper.secret.v1";
const RESEND_FOR_MS = 30_000;

export const secret = {
  get: () => localStorage.getItem(SECRET),
  /** Puts another secret, or none, in its place, and ends the sign-in that it stood for. */
  async replace(value) {
    const bearer = secret.get();
    if (value) localStorage.setItem(SECRET, value);
    else localStorage.removeItem(SECRET);
    // The browser tells only the other tabs.
    dispatchEvent(new StorageEvent("storage", { key: SECRET }));
    // If the server is away, the sign-in runs out by itself: nobody has its secret any more.
    if (bearer) await request("DELETE", "/v1/sign-ins/current", { bearer, keepalive: true }).catch(() => {});
  },
  onChange: (listener) => addEventListener("storage", (event) => event.key === SECRET && listener()),
};

export const SIGNED_OUT = {
  code: "unauthorized",
  status: 401,
  title: "Sign in from your terminal",
  detail: "This browser is not signed in, or its sign-in has ended.",
  hint: "Run `turnkeeper ui`, or open the link that `turnkeeper ui --print-url` prints.",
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

function request(method, path, { bearer, body, key, ...options }) {
  const headers = { Authorization: `Bearer ${bearer}` };
  if (key) headers["Idempotency-Key"] = key;
  if (body) headers["Content-Type"] = "application/json";
  return fetch(path, { method, headers, body: JSON.stringify(body), cache: "no-store", ...options });
}

/** Resolves to the answer, read as "json", "text" or "blob". Rejects with a Refusal. */
export async function call(method, path, { read = "json", ...options } = {}) {
  const bearer = secret.get();
  let problem;
  try {
    const response = await request(method, path, { bearer, ...options });
    if (response.ok) return await response[read]();
    problem = await response.json();
  } catch {
    throw unreachable();
  }
  // Another tab has signed in again meanwhile.
  if (problem?.status === 401 && secret.get() !== bearer) return call(method, path, { read, ...options });
  // Anything else is a proxy's word that the server is away.
  throw problem?.code ? new Refusal(problem) : unreachable();
}

// The keys of requests whose answers never came, so that trying again by hand doubles nothing either.
const unanswered = new Map();

export function chooseKey(path, body) {
  return unanswered.get(JSON.stringify([path, body])) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** Posts with an idempotency key, and again until the server answers, as after a restart. */
export async function postOnce(path, body, key = chooseKey(path, body)) {
  const posted = JSON.stringify([path, body]);
  const deadline = Date.now() + RESEND_FOR_MS;
  unanswered.delete(posted);
  for (;;) {
    try {
      return await call("POST", path, { body, key });
    } catch (error) {
      if (!error.unreachable) throw error;
      if (Date.now() > deadline) {
        unanswered.set(posted, key);
        throw error;
      }
      await sleep(500);
    }
  }
}
