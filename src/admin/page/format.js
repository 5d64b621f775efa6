// Building blocks. Text enters the page only as text nodes, never as markup.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Fills a <dl> from rows of [term, value, tone].
export function fillList(list, rows) {
  list.replaceChildren(...rows.flatMap(([term, value, tone]) => [element("dt", "", term), element("dd", tone, value)]));
}

export function fact(className, label, value, ...details) {
  return element("div", className, element("small", "", label), element("strong", "", value),
    ...details.map((detail) => (typeof detail === "string" ? element("small", "", detail) : detail)));
}

const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const TONES = { ok: "good", passive: "", warning: "warn", critical: "bad" };

// Redraws only the items that have changed, so that a selection or the focus in the others lasts.
const sources = new WeakMap();
export function drawList(holder, items, make) {
  while (holder.children.length > items.length) holder.lastChild.remove();
  for (const [i, item] of items.entries()) {
    const [old, source] = [holder.children[i], JSON.stringify(item)];
    if (old && sources.get(old) === source) continue;
    const node = make(item, i);
    sources.set(node, source);
    if (old) old.replaceWith(node);
    else holder.append(node);
  }
}

// Lines for the config are set apart, and one click selects them.
export function drawProblems(holder, problems) {
  drawList(holder, problems, ({ level, text }) => element("p", `problem ${TONES[level]}`,
    ...capitalised(text).split(/("depends_on": \[(?:\{.*\})?\])/)
      .map((part, i) => (i % 2 ? element("code", "paste", part) : part))));
}

export function showHealth(badge, { summary, level }) {
  setBadge(badge, capitalised(summary), TONES[level]);
}

export function setBadge(badge, text, tone) {
  if (badge.textContent !== text) badge.textContent = text;
  badge.className = `badge ${tone}`;
}

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const count = (number) => Math.round(number).toLocaleString("en");
export const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

// A filter that is nearly empty has an error rate with some twenty zeros.
const LEAST_SHARE = 1e-8;
export function percent(share) {
  if (share > 0 && share < LEAST_SHARE) return `< ${percent(LEAST_SHARE)}`;
  return share.toLocaleString("en", { style: "percent", maximumSignificantDigits: 3 });
}

function inUnits(value, units) {
  const [scale, unit] = units.findLast(([least]) => value >= least) ?? units[0];
  return `${(value / scale).toLocaleString("en", { maximumSignificantDigits: 3 })} ${unit}`;
}

export const size = (bytes) => inUnits(bytes, [[1, "B"], [2 ** 10, "KB"], [2 ** 20, "MB"], [2 ** 30, "GB"]]);
export const duration = (seconds) =>
  inUnits(seconds, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "days"]]);
export const clockTime = (text) =>
  new Date(text).toLocaleString("en-GB", { weekday: "short", hour: "2-digit", minute: "2-digit" });

export const moment = (text) =>
  new Date(text).toLocaleString("en-GB", { weekday: "short", hour: "2-digit", minute: "2-digit", second: "2-digit" });

// Interpolates within a bucket, as Prometheus does. Null if there are no samples.
export function quantile(buckets, bounds, share) {
  let rank = sum(buckets) * share;
  if (rank === 0) return null;
  for (const [i, bound] of bounds.entries()) {
    const lower = bounds[i - 1] ?? 0;
    if (rank <= buckets[i]) return lower + ((bound - lower) * rank) / buckets[i];
    rank -= buckets[i];
  }
  return bounds.at(-1);
}
