// The headlines, the funnel and the charts, from the differences between readings of /status.
import { compact, count, duration, element, fact, percent, quantile, sum } from "./format.js";

const CHART_SECONDS = 120;
const RECENT_SECONDS = 10;
const STAGES = [
  { tone: "filter", name: "Filter", note: "keys that do not exist", outcomes: ["filter", "odd_key"] },
  { tone: "memory", name: "Memory", note: "entries, nulls and tombstones",
    outcomes: ["memory", "null", "tombstone", "stale"] },
  { tone: "redis", name: "Redis", note: "entries shared by replicas", outcomes: ["redis"] },
  { tone: "postgres", name: "PostgreSQL", note: "missing rows and queries", outcomes: ["postgres"] },
  { tone: "origin", name: "Origin", note: "fills, bypasses and odd keys",
    outcomes: ["origin", "bypass", "narrow", "observed", "proxied"] },
  { tone: "refused", name: "Refused", note: "overload, limits and errors", outcomes: ["shed", "limited", "error"] },
];

let readings = [];

export function recordTraffic(status) {
  if (status.uptime_s < readings.at(-1)?.time) readings = []; // the gateway restarted
  const routes = status.routes.map(({ name, outcomes, latency }) => ({ name, outcomes, latency }));
  readings = [...readings, { time: status.uptime_s, routes }]
    .filter(({ time }) => time >= status.uptime_s - CHART_SECONDS);
}

// What the chosen routes counted between two readings.
function between(earlier, later, scope) {
  const routes = later.routes.filter(({ name }) => !scope || name === scope);
  const before = new Map(earlier.routes.map((route) => [route.name, route]));
  const growth = (read) =>
    sum(routes.map((route) => Math.max(0, read(route) - (before.has(route.name) ? read(before.get(route.name)) : 0))));
  return {
    time: later.time,
    seconds: later.time - earlier.time,
    stages: STAGES.map(({ outcomes }) => growth((route) => sum(outcomes.map((name) => route.outcomes[name])))),
    buckets: routes[0]?.latency.buckets.map((_, i) => growth((route) => route.latency.buckets[i])) ?? [],
  };
}

function drawHeadlines({ stages, seconds, buckets }, bounds) {
  const total = sum(stages);
  const share = (part) => (total ? percent(part / total) : "–");
  const latency = (level) => (total ? duration(quantile(buckets, bounds, level) ?? 0) : "–");
  const [filter, memory, redis, , origin] = stages;
  document.getElementById("headlines").replaceChildren(
    fact("card", "Requests a second", count(total / seconds), "on guarded routes"),
    fact("card", "Stopped by the filter", share(filter), `${count(filter)} requests`),
    fact("card", "Served from the cache", share(memory + redis), `${count(memory + redis)} requests`),
    fact("card", "Answered by the origin", share(origin), `${count(origin)} requests`),
    fact("card", "Median latency", latency(0.5), `99% within ${latency(0.99)}`));
}

function drawFunnel({ stages }) {
  const total = sum(stages);
  const bar = (className, part) => {
    const node = element("span", className);
    node.style.width = part ? `max(2px, ${(100 * part) / total}%)` : "0";
    return node;
  };
  document.getElementById("funnel").replaceChildren(...STAGES.map(({ tone, name, note }, i) => {
    const passed = sum(stages.slice(i + 1));
    return element("div", `stage ${tone}`,
      element("div", "", element("strong", "", name), element("small", "", note)),
      element("div", "track", bar("passed", passed), bar("stopped", stages[i])),
      element("div", "", element("strong", "", count(stages[i])),
        element("small", "", `of ${count(stages[i] + passed)} that got here`)));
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
  const span = Math.ceil(Math.max(RECENT_SECONDS, ...points.map(([age]) => age)));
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

export function drawTraffic(bounds, scope, period) {
  const latest = readings.at(-1);
  const start = { time: 0, routes: [] };
  const recent = readings.slice(0, -1).find(({ time }) => time >= latest.time - RECENT_SECONDS) ?? start;
  const summary = between(period === "total" ? start : recent, latest, scope);
  drawHeadlines(summary, bounds);
  drawFunnel(summary);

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
