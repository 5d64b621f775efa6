// A card for each route and key set. Cards persist between readings, so that their controls keep focus and input.
import { clockTime, count, drawList, drawProblems, duration, element, fact, percent, showHealth, size } from "./format.js";

const cards = new Map();

function bar(value) {
  return Object.assign(element("progress"), { value });
}

function buildFact({ load, last_verification: last }) {
  if (load) {
    return fact("", "Building", `${count(load.keys_loaded)} of ${count(load.keys_expected)}`,
      bar(load.keys_loaded / (load.keys_expected || Infinity)));
  }
  if (!last) return fact("", "Last verification", "None yet");
  return fact("", "Last verification", `${last.passed ? "Passed" : "Failed"}, ${clockTime(last.finished_at)}`,
    last.passed ? `${count(last.rows_counted)} rows in ${duration(last.took_s)}` : last.failure);
}

const isList = ({ filter }) => filter.columns.length === 0;

function filterFacts(filter) {
  return [
    fact("", "Keys", count(filter.keys), `${filter.table} (${filter.columns.join(", ")})`),
    fact("", `Fill of the ${size(filter.bytes)} ${filter.kind} filter`, percent(filter.fill), bar(filter.fill)),
    fact("", "False positives", percent(filter.estimated_false_positive_rate),
      `the target is ${percent(filter.target_false_positive_rate)}`),
    buildFact(filter),
    fact("", "Next rebuild", filter.next_rebuild ? clockTime(filter.next_rebuild) : "Not planned"),
  ];
}

function listFacts({ tables, outcomes }) {
  return [
    fact("", "A list", "Cached by query", "it has no key and no filter"),
    fact("", "Outdated by any change to", tables.join(", ")),
    fact("", "Hits", count(outcomes.memory + outcomes.redis), `${count(outcomes.origin)} fetched from the origin`),
  ];
}

function facts(set) {
  const all = isList(set) ? listFacts(set) : filterFacts(set.filter);
  const { mode, events } = set;
  if (!mode) return all;
  if (mode !== "observe") {
    return [...all, fact("audit", "Audit of hits", `${count(events.hit_outdated)} outdated`,
      `of ${count(events.hit_audited)} compared`)];
  }
  return [...all, fact("", "Disagreements", count(events.disagreed_on_absence + events.disagreed_on_content),
    `would reject ${count(events.would_reject)}, serve ${count(events.would_serve_cached)}`)];
}

function findings({ outdated_hits = [], disagreements = [] }) {
  return [
    ...outdated_hits.map((hit) => `${clockTime(hit.time)} ${hit.path}: the cached answer was outdated in ${hit.field}`),
    ...disagreements.map((seen) =>
      `${clockTime(seen.time)} ${seen.path}: expected ${seen.expected}, but the origin answered ${seen.origin_status}`),
  ];
}

function deliveryText(deed, { everywhere, failure }) {
  return `${deed} on ${everywhere ? "every running replica" : "this replica only"}. ${failure}`;
}

function makeCard(route, call) {
  const card = document.getElementById("route-card").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  const act = (selector, event, action) => part(selector).addEventListener(event, async ({ target }) => {
    const show = (textContent, tone) => Object.assign(part(".result"), { textContent, className: `result ${tone}` });
    target.disabled = true;
    try {
      show(await action(), "good");
    } catch (failure) {
      show(failure.message, "bad");
    }
    target.disabled = false;
  });

  part(".name").textContent = route;
  act(".rebuild", "click", async () => {
    const { passed, reports } = await call("POST", "reload", { route, wait: true });
    if (!passed) throw new Error(`The rebuild failed: ${reports[0].failure}`);
    return `Rebuilt and verified: ${count(reports[0].keys_loaded)} keys in ${duration(reports[0].took_s)}.`;
  });
  act(".purge", "click", async () => {
    const typed = part(".key").value.trim();
    if (!typed && !confirm(`Drop every cached entry of ${route}?`)) return "";
    const key = typed ? typed.split(/\s*,\s*/).map((value) => ["key", value]) : [];
    return deliveryText("Purged", await call("POST", "purge", [["route", route], ...key]));
  });
  act(".mode", "change", async () => {
    const mode = part(".mode").value;
    if (!confirm(`Switch ${route} to ${mode}?`)) return "";
    return deliveryText(`Switched to ${mode}`, await call("POST", "mode", { route, mode }));
  });
  return card;
}

function updateCard(card, set) {
  const part = (selector) => card.querySelector(selector);
  const isRoute = "mode" in set;
  showHealth(part(".badge"), set.health);
  part("code").textContent = isRoute ? set.host + set.path : "key set";
  for (const selector of [".mode", ".key", ".purge"]) part(selector).hidden = !isRoute;
  if (isRoute && !part(".mode").disabled && part(".mode").value !== set.mode) part(".mode").value = set.mode;
  part(".rebuild").hidden = isList(set);
  if (isList(set)) part(".key").hidden = true;
  drawProblems(part(".problems"), set.health.problems);
  part(".facts").replaceChildren(...facts(set));
  drawList(part(".findings"), findings(set), (text) => element("li", "", text));
}

export function drawRoutes(status, call) {
  const holder = document.getElementById("routes");
  const sets = [...status.routes, ...status.key_sets];
  for (const [name, card] of cards) {
    if (sets.some((set) => set.name === name)) continue;
    card.remove();
    cards.delete(name);
  }
  for (const set of sets) {
    if (!cards.has(set.name)) cards.set(set.name, holder.appendChild(makeCard(set.name, call)));
    updateCard(cards.get(set.name), set);
  }
}
