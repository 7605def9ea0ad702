// What the console's parts share: calling the service, and building elements from text.

export const byId = (id) => document.getElementById(id);

/** Strings become text nodes, so nothing that the service holds is ever read as markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const row = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, ...[cell].flat())));

export function say(id, text, isProblem = false) {
  byId(id).textContent = text;
  byId(id).classList.toggle("problem", isProblem);
}

export async function call(path, options = {}) {
  const token = byId("token").value.trim();
  if (/[^!-~]/.test(token)) throw new Error("that is not a token. `auxreward token` prints it");
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const reply = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new Error("the service does not answer. Is it still running?");
  });
  if (reply.ok) return reply;
  const refusal = await reply.json().catch(() => ({}));
  throw new Error(refusal.error ?? `the service answered ${reply.status}`);
}

/** Runs the task now, and again some seconds after each run ends. */
export async function repeat(seconds, task) {
  await task();
  setTimeout(() => repeat(seconds, task), 1000 * seconds);
}
