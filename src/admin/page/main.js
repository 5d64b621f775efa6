import { count, drawProblems, duration, fillList, quantile, setBadge, showHealth, size } from "./format.js";
import { drawRoutes } from "./routes.js";
import { drawTraffic, recordTraffic } from "./traffic.js";

const TOKEN = "bloomgate-token";
const byId = (id) => document.getElementById(id);
let status = null;

class NeedsToken extends Error {}

async function call(method, path, parameters = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
    method,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: method === "GET" ? AbortSignal.timeout(5000) : null,
  });
  const answer = await response.json();
  if (response.status === 401) throw new NeedsToken(answer.error);
  if (answer.error) throw new Error(answer.error);
  return answer;
}

function drawHeader() {
  showHealth(byId("health"), status.health);
  drawProblems(byId("problems"), status.health.problems);
  byId("about").textContent =
    `version ${status.version} · up ${duration(Math.ceil(status.uptime_s))} · ${count(status.connections)} connections`;
}

function drawServices() {
  const { feed, redis, memory } = status;
  const health = ({ in_use, up }) => (!in_use ? ["Not used"] : up ? ["Up", "good"] : ["Down", "bad"]);
  const roundTrip = quantile(feed.round_trips.buckets, status.bucket_bounds_s, 0.5);
  const feedRows = [
    ["Median poll", roundTrip === null ? "–" : duration(roundTrip)],
    ["Changes applied", count(feed.changes)],
    ["Log", `${count(feed.log_rows)} rows, ${size(feed.log_bytes)}`],
  ];
  fillList(byId("services"), [
    ["Change feed", ...health(feed)],
    ...(feed.in_use ? feedRows : []),
    ["Redis", ...health(redis)],
    ["Memory", `${count(memory.entries)} entries, ${size(memory.bytes)}`],
  ]);
}

function drawBypasses(scope) {
  const totals = new Map();
  for (const route of status.routes.filter(({ name }) => !scope || name === scope)) {
    const headers = Object.entries(route.bypassing_headers).map(([name, times]) => [`${name} header`, times]);
    const reasons = Object.entries(route.bypasses)
      .filter(([name]) => name !== "header" && !(name in route.bypassing_headers)) // listed by name instead
      .map(([name, times]) => [name.replaceAll("_", " "), times]);
    for (const [name, times] of [...reasons, ...headers]) if (times) totals.set(name, (totals.get(name) ?? 0) + times);
  }
  const rows = [...totals].sort((a, b) => b[1] - a[1]).map(([name, times]) => [name, count(times)]);
  fillList(byId("bypasses"), rows.length ? rows : [["None has so far.", ""]]);
}

function offerScopes() {
  const select = byId("scope");
  const names = ["", ...status.routes.map(({ name }) => name)];
  if (JSON.stringify(names) === JSON.stringify([...select.options].map(({ value }) => value))) return;
  select.replaceChildren(...names.map((name) => new Option(name || "All routes", name, false, name === select.value)));
}

function draw() {
  offerScopes();
  drawHeader();
  drawTraffic(status.bucket_bounds_s, byId("scope").value, byId("period").value);
  drawRoutes(status, call);
  drawServices();
  drawBypasses(byId("scope").value);
}

function askForToken() {
  if (sessionStorage.getItem(TOKEN)) byId("login-hint").textContent = "That token was refused.";
  sessionStorage.removeItem(TOKEN);
  setBadge(byId("health"), "Signed out", "");
  drawProblems(byId("problems"), []);
  byId("dashboard").hidden = true;
  byId("login").hidden = false;
  byId("token").focus();
}

async function poll() {
  try {
    status = await call("GET", "status");
    byId("dashboard").hidden = false;
    recordTraffic(status);
    draw();
  } catch (failure) {
    if (failure instanceof NeedsToken) return askForToken();
    setBadge(byId("health"), "Unreachable", "bad");
    drawProblems(byId("problems"),
      [{ level: "critical", text: `The gateway does not answer, so these figures are old: ${failure.message}` }]);
  }
  setTimeout(poll, 1000);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN, byId("token").value.replace(/[^!-~]/g, "")); // pasting brings spaces along
  event.target.reset();
  event.target.hidden = true;
  poll();
});

byId("explain").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    const { route, key, stage, reason } = await call("GET", "explain", { url: byId("url").value.trim() });
    fillList(byId("explanation"),
      [["Route", route || "none"], ["Key", key.join(", ") || "none"], ["Stage", stage], ["Why", reason]]);
  } catch (failure) {
    fillList(byId("explanation"), [["Error", failure.message, "bad"]]);
  }
});

for (const id of ["scope", "period"]) byId(id).addEventListener("change", draw);
poll();
