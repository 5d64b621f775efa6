// The headlines and the funnel, from /status, and the charts, from the differences between its readings.
import { compact, count, duration, element, fact, percent, quantile, sum } from "./format.js";

export const UNROUTED = "Requests without a route";
const CHART_SECONDS = 120;
const LEAST_CHART_SECONDS = 10;

// `outcomes` are named as in Cache-Status, explanations, logs and metrics. `reached` counts what was put to the stage.
const STAGES = [
  { tone: "filter", name: "Filter", outcomes: ["filter", "odd_key"],
    reached: ({ outcomes, events }) => outcomes.filter + outcomes.odd_key + events.past_filter },
  { tone: "memory", name: "Memory", outcomes: ["memory", "null", "tombstone", "stale"],
    reached: ({ events }) => events.past_filter },
  { tone: "redis", name: "Redis", outcomes: ["redis"], reached: ({ events }) => events.redis_read },
  { tone: "postgres", name: "PostgreSQL", outcomes: ["postgres"], reached: ({ events }) => events.postgres_lookup },
  { tone: "origin", name: "Origin", outcomes: ["origin", "bypass", "narrow", "observed", "proxied"] },
  { tone: "refused", name: "Failed", outcomes: ["shed", "limited", "error"] },
];

let readings = [];

// The counters of each route, and of the traffic that has none.
function countersOf(status, period) {
  return new Map([...status.routes, { ...status.unrouted, name: UNROUTED }].map((part) => {
    const { outcomes, events, latency } = period === "recent" ? part.recent : part;
    return [part.name, { outcomes, events, latency }];
  }));
}

const chosen = (counters, scope) => [...counters].filter(([name]) => !scope || name === scope).map(([, part]) => part);
const total = (parts, read) => sum(parts.map(read));
const answered = (parts, outcomes) => total(parts, (part) => sum(outcomes.map((name) => part.outcomes[name])));
const bucketsOf = (parts) =>
  parts[0]?.latency.buckets.map((_, i) => total(parts, (part) => part.latency.buckets[i])) ?? [];

export function recordTraffic(status) {
  if (status.uptime_s < readings.at(-1)?.time) readings = []; // the gateway restarted
  readings = [...readings, { time: status.uptime_s, counters: countersOf(status) }]
    .filter(({ time }) => time >= status.uptime_s - CHART_SECONDS);
}

// What was counted between two readings, on the routes that both have.
function between(earlier, later, scope) {
  const [before, after] = [[earlier, later], [later, earlier]].map(([one, other]) =>
    chosen([...one.counters].filter(([name]) => other.counters.has(name)), scope));
  const old = bucketsOf(before);
  return {
    time: later.time,
    seconds: later.time - earlier.time,
    stages: STAGES.map(({ outcomes }) => answered(after, outcomes) - answered(before, outcomes)),
    buckets: bucketsOf(after).map((samples, i) => samples - old[i]),
  };
}

function drawHeadlines(parts, unrouted, seconds, bounds) {
  const stages = STAGES.map(({ outcomes }) => answered(parts, outcomes));
  const all = sum(stages);
  const share = (part) => (all ? percent(part / all) : "–");
  const latency = (level) => (all ? duration(quantile(bucketsOf(parts), bounds, level) ?? 0) : "–");
  const [filter, memory, redis, , origin] = stages;
  const withoutRoute = parts.includes(unrouted) ? sum(Object.values(unrouted.outcomes)) : 0;
  document.getElementById("headlines").replaceChildren(
    fact("card", "Requests a second", count(seconds ? all / seconds : 0),
      `${count(withoutRoute)} of ${count(all)} had no route`),
    fact("card", "Stopped by the filter", share(filter), `${count(filter)} requests`),
    fact("card", "Served from the cache", share(memory + redis), `${count(memory + redis)} requests`),
    fact("card", "Answered by the origin", share(origin), `${count(origin)} requests`),
    fact("card", "Median latency", latency(0.5), `99% within ${latency(0.99)}`));
}

function drawFunnel(parts) {
  const all = answered(parts, STAGES.flatMap(({ outcomes }) => outcomes));
  const bar = (className, part) => {
    const node = element("span", className);
    node.style.width = part ? `max(2px, ${(100 * part) / Math.max(all, part)}%)` : "0";
    return node;
  };
  document.getElementById("funnel").replaceChildren(...STAGES.map(({ tone, name, outcomes, reached }) => {
    const stopped = answered(parts, outcomes);
    const arrived = Math.max(stopped, reached ? total(parts, reached) : 0);
    const note = outcomes.filter((outcome) => answered(parts, [outcome]))
      .map((outcome) => `${outcome} ${count(answered(parts, [outcome]))}`).join(", ");
    return element("div", `stage ${tone}`,
      element("div", "", element("strong", "", name), element("small", "outcomes", note || "none")),
      element("div", "track", bar("passed", arrived - stopped), bar("stopped", stopped)),
      element("div", "", element("strong", "", count(stopped)),
        element("small", "reached", reached ? `of ${count(arrived)} that got here` : `of all ${count(all)}`)));
  }));
}

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// Each series has points of [age in seconds, value]. Areas are painted in order, so the tallest goes first.
function drawChart(id, series, { label, filled, least }) {
  const holder = document.getElementById(id);
  const [left, right, top, bottom] = [52, holder.clientWidth - 4, 8, 128];
  const points = series.flatMap((each) => each.points);
  const peak = Math.max(least, ...points.map(([, value]) => value));
  const magnitude = 10 ** Math.floor(Math.log10(peak));
  const ceiling = Math.ceil(peak / magnitude) * magnitude;
  const span = Math.ceil(Math.max(LEAST_CHART_SECONDS, ...points.map(([age]) => age)));
  const x = (age) => right - ((right - left) * age) / span;
  const y = (value) => bottom - ((bottom - top) * value) / ceiling;

  const svg = shape("svg", { height: bottom + 18, role: "img", "aria-label": holder.previousSibling.textContent });
  for (const value of [0, ceiling / 2, ceiling]) {
    svg.append(shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, value ? label(value) : "0"));
  }
  svg.append(shape("text", { x: left, y: bottom + 15 }, `${span} s ago`),
    shape("text", { x: right, y: bottom + 15, "text-anchor": "end" }, "now"));
  for (const { tone, points: line } of series.filter((each) => each.points.length)) {
    const outline = filled ? [[line[0][0], 0], ...line, [line.at(-1)[0], 0]] : line;
    svg.append(shape(filled ? "polygon" : "polyline",
      { class: tone, points: outline.map(([age, value]) => `${x(age)},${y(value)}`).join(" ") }));
  }
  holder.replaceChildren(svg, element("div", "legend", ...series.map(({ tone, name }) => element("span", tone, name))));
}

export function drawTraffic(status, scope, period) {
  const bounds = status.bucket_bounds_s;
  const counters = countersOf(status, period);
  const parts = chosen(counters, scope);
  drawHeadlines(parts, counters.get(UNROUTED), period === "recent" ? status.recent_s : status.uptime_s, bounds);
  drawFunnel(parts);

  const latest = readings.at(-1);
  const steps = readings.slice(1).map((reading, i) => between(readings[i], reading, scope));
  const line = (read) => steps.map((step) => [latest.time - step.time, read(step)])
    .filter(([, value]) => value !== null);
  drawChart("rate-chart",
    STAGES.map((stage, i) => ({ ...stage, points: line((step) => sum(step.stages.slice(i)) / step.seconds) })),
    { label: compact, filled: true, least: 2 });
  drawChart("latency-chart", [
    { tone: "filter", name: "Median", points: line((step) => quantile(step.buckets, bounds, 0.5)) },
    { tone: "origin", name: "99th percentile", points: line((step) => quantile(step.buckets, bounds, 0.99)) },
  ], { label: duration, filled: false, least: 1e-4 });
}
