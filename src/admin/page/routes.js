// A card for each route and key set. Cards persist between readings, so that their controls keep focus and input.
import { act, call, deliveryText, switchMode } from "./actions.js";
import {
  clockTime, count, drawList, drawProblems, duration, element, fact, moment, percent, showHealth, size,
} from "./format.js";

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
  return [...all, fact("", "Enforcing would have", `rejected ${count(events.would_reject)}`,
    `served ${count(events.would_serve_cached)} cached, limited ${count(events.would_limit)}, ` +
    `sent ${count(events.would_take_narrow_lane)} through the narrow lane`)];
}

function findings({ outdated_hits = [], disagreements = [] }) {
  return [
    ...outdated_hits.map((hit) => `${moment(hit.time)} ${hit.path}: the cached answer was outdated in ${hit.field}`),
    ...disagreements.map((seen) =>
      `${moment(seen.time)} ${seen.path}: the origin's ${seen.origin_status} differed from ${seen.expected} ` +
      `in ${seen.field}`),
  ];
}

function adviceItem({ kind, name, effect, lost_hits, same_answers, different_answers, mend }) {
  const pairs = same_answers + different_answers;
  return element("li", "",
    `The ${kind} ${name} ${effect === "bypass" ? "bypasses" : "splits"} the cache. Hits lost: ${count(lost_hits)}. `,
    pairs ? `With another value, the answer differed ${count(different_answers)} of ${count(pairs)} times. ` : "",
    ...(mend ? ["Add ", element("code", "paste", mend)] : []));
}

// "all" purges everything, which covers a key of that name too.
async function purge(route, inputs) {
  const key = inputs.map(({ value }) => value.trim());
  const isAll = key.every((part) => !part) || (key[0].toLowerCase() === "all" && key.slice(1).every((part) => !part));
  if (isAll && !confirm(`Drop every cached entry of ${route}?`)) return [""];
  const answer = await call("POST", "purge", [["route", route], ...(isAll ? [] : key.map((part) => ["key", part]))]);
  return deliveryText(isAll ? "Purged everything" : `Purged ${key.join(", ")}`, answer);
}

async function rebuild(route) {
  const { passed, reports } = await call("POST", "reload", { route, wait: true }, null);
  if (!passed) throw new Error(reports[0].failure);
  return [`Rebuilt and verified: ${count(reports[0].keys_loaded)} keys in ${duration(reports[0].took_s)}.`, "good"];
}

function makeCard(route) {
  const card = document.getElementById("route-card").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  const result = part(".result");
  part(".name").textContent = route;
  part(".modes").setAttribute("aria-label", `Mode of ${route}`);
  part(".rebuild").addEventListener("click", () => act(result, "Rebuilding", () => rebuild(route)));
  part(".purge").addEventListener("submit", (event) => {
    event.preventDefault();
    act(result, "Purging", () => purge(route, [...card.querySelectorAll(".key")]));
  });
  part(".modes").addEventListener("click", ({ target: { value } }) => {
    if (value) switchMode(result, value === card.dataset.configuredMode ? "config" : value, route);
  });
  return card;
}

function keyInput(column, i) {
  const placeholder = i ? column : `${column}, or all`;
  const input = Object.assign(element("input", "key"), { placeholder, spellcheck: false });
  input.setAttribute("aria-label", `${column} to purge`);
  return input;
}

const VERDICT_TONES = { ready: "good", too_little: "", would_refuse: "warn", disagrees: "warn" };

// The mode buttons show only what the gateway has reported, never what was asked for.
function updateCard(card, set) {
  const part = (selector) => card.querySelector(selector);
  const isRoute = "mode" in set;
  const place = isRoute ? set.host + set.path : "key set";
  showHealth(part(".badge"), set.health);
  part(".place").textContent = place === set.name ? "" : place;
  part(".modes").hidden = part(".purge").hidden = !isRoute;
  part(".rebuild").hidden = isList(set);
  card.dataset.configuredMode = set.configured_mode;
  for (const button of part(".modes").children) button.setAttribute("aria-pressed", button.value === set.mode);
  drawList(part(".keys"), set.filter.columns, keyInput);
  drawProblems(part(".problems"), set.health.problems);
  part(".facts").replaceChildren(...facts(set));
  part(".verdict").textContent = set.readiness?.text ?? "";
  part(".verdict").className = `verdict problem ${VERDICT_TONES[set.readiness?.verdict] ?? ""}`;
  drawList(part(".findings"), findings(set), (text) => element("li", "", text));
  drawList(part(".advice"), set.cache_advice ?? [], adviceItem);
}

export function drawRoutes(status) {
  const holder = document.getElementById("routes");
  const sets = [...status.routes, ...status.key_sets];
  for (const [name, card] of cards) {
    if (sets.some((set) => set.name === name)) continue;
    card.remove();
    cards.delete(name);
  }
  for (const set of sets) {
    if (!cards.has(set.name)) cards.set(set.name, holder.appendChild(makeCard(set.name)));
    updateCard(cards.get(set.name), set);
  }
}
