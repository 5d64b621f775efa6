// Calls to the admin API, and the controls that make them.

export const TOKEN = "bloomgate-token";
export class NeedsToken extends Error {}

const SUCCESS_SHOWN_MS = 8000;

// `timeout` is in seconds; null waits for ever.
export async function call(method, path, parameters = {}, timeout = method === "GET" ? 5 : 8) {
  const token = sessionStorage.getItem(TOKEN);
  let response;
  let text;
  try {
    response = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
      method,
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: timeout && AbortSignal.timeout(timeout * 1000),
    });
    text = await response.text();
  } catch (failure) {
    if (failure.name === "TypeError") throw new Error("The gateway cannot be reached.");
    const doubt = method === "GET" ? "" : " It may still carry this out when it recovers.";
    throw new Error(`The gateway did not answer within ${timeout} seconds.${doubt}`);
  }
  if (response.status === 401) throw new NeedsToken("The admin token was refused.");
  if (!response.headers.get("Content-Type")?.startsWith("application/json")) {
    throw new Error(`Something other than the gateway answered, with status ${response.status}.`);
  }
  const answer = JSON.parse(text);
  if (answer.error) throw new Error(`${answer.error}.`);
  return answer;
}

// Runs `action`, which returns [text, tone], and shows how it ended in `result`. A failure stays; anything else soon
// goes, since the status then tells what holds. No control is disabled meanwhile, as that would take its focus.
export async function act(result, deed, action) {
  const turn = Symbol();
  result.turn = turn;
  const show = (textContent, tone = "") => {
    if (result.turn === turn) Object.assign(result, { textContent, className: `result ${tone}` });
  };
  show(`${deed}…`);
  try {
    show(...await action());
    setTimeout(() => show(""), SUCCESS_SHOWN_MS);
  } catch (failure) {
    show(`${deed} failed: ${failure.message}`, "bad");
    if (result.checkVisibility?.() ?? true) result.scrollIntoView({ block: "nearest" });
  }
}

export function deliveryText(deed, { everywhere, failure }) {
  if (!everywhere) return [`${deed} on this replica only: ${failure || "no route uses the change feed"}.`, "warn"];
  if (failure) return [`${deed} on every running replica, but a restart would undo it: ${failure}.`, "warn"];
  return [`${deed} on every replica.`, "good"];
}

// The mode "config" lifts a switch. Without `route`, it is for all.
export function switchMode(result, mode, route) {
  const question = mode === "config" ? `Let ${route ?? "every route"} follow the config again?`
    : `Switch ${route ?? "every route"} to ${mode}, on every replica, until you lift it?`;
  if (!confirm(question)) return;
  act(result, "Switching", async () => deliveryText(mode === "config" ? "Lifted the switch" : `Switched to ${mode}`,
    await call("POST", "mode", { mode, ...(route && { route }) })));
}
