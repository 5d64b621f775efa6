import { NeedsToken, TOKEN, call, switchMode } from "./actions.js";
import { explain } from "./explain.js";
import { count, drawProblems, duration, fillList, quantile, setBadge, showHealth, size } from "./format.js";
import { drawRoutes } from "./routes.js";
import { UNROUTED, drawTraffic, recordTraffic } from "./traffic.js";

const byId = (id) => document.getElementById(id);
let status = null;

const isAllOff = () => status.switches.some(({ route, mode }) => !route && mode === "off");

function drawHeader() {
  showHealth(byId("health"), status.health);
  drawProblems(byId("problems"), status.health.problems);
  byId("kill").hidden = status.routes.length === 0;
  byId("kill").textContent = isAllOff() ? "Lift the kill switch" : "Kill switch: forward everything";
  byId("about").textContent = `${status.replica} · version ${status.version} · ` +
    `up ${duration(Math.ceil(status.uptime_s))} · ${count(status.connections)} connections`;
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
    ...status.backends.map(({ upstream, url, up }) =>
      [upstream ? `${upstream}: ${url}` : url, ...health({ in_use: true, up })]),
    ["Change feed", ...(feed.up && feed.why_slow ? ["Slow", "warn"] : health(feed))],
    ...(feed.in_use ? feedRows : []),
    ["Redis", ...health(redis)],
    ["Memory", `${count(memory.entries)} ${memory.entries === 1 ? "entry" : "entries"}, ${size(memory.bytes)}`],
    ["Other replicas", status.other_replicas.map(({ name }) => name).join(", ") || "None"],
  ]);
}

function drawBypasses(scope) {
  const totals = new Map();
  for (const route of status.routes.filter(({ name }) => !scope || name === scope)) {
    const headers = Object.entries(route.bypassing_headers).map(([name, times]) => [`${name} header`, times]);
    const reasons = Object.entries(route.bypasses)
      .filter(([name]) => name !== "header") // listed by name instead
      .map(([name, times]) => [name.replaceAll("_", " "), times]);
    for (const [name, times] of [...reasons, ...headers]) if (times) totals.set(name, (totals.get(name) ?? 0) + times);
  }
  const rows = [...totals].sort((a, b) => b[1] - a[1]).map(([name, times]) => [name, count(times)]);
  fillList(byId("bypasses"), rows.length ? rows : [["None has so far.", ""]]);
}

function offerScopes() {
  const select = byId("scope");
  const names = ["", ...status.routes.map(({ name }) => name), UNROUTED];
  if (JSON.stringify(names) === JSON.stringify([...select.options].map(({ value }) => value))) return;
  select.replaceChildren(...names.map((name) => new Option(name || "All traffic", name, false, name === select.value)));
}

function draw() {
  offerScopes();
  drawHeader();
  drawTraffic(status, byId("scope").value, byId("period").value);
  drawRoutes(status);
  drawServices();
  drawBypasses(byId("scope").value);
}

function askForToken() {
  if (sessionStorage.getItem(TOKEN)) byId("login-hint").textContent = "That token was refused.";
  sessionStorage.removeItem(TOKEN);
  setBadge(byId("health"), "Signed out", "");
  drawProblems(byId("problems"), []);
  byId("dashboard").hidden = byId("kill").hidden = true;
  byId("login").hidden = false;
  byId("token").focus();
}

async function poll() {
  try {
    const uptime = status?.uptime_s;
    status = await call("GET", "status");
    // What was said of the process before a restart may no longer hold.
    if (status.uptime_s < uptime) for (const result of document.querySelectorAll(".result")) result.textContent = "";
    byId("dashboard").classList.remove("old");
    byId("dashboard").hidden = false;
    recordTraffic(status);
    draw();
  } catch (failure) {
    if (failure instanceof NeedsToken) return askForToken();
    setBadge(byId("health"), "Unreachable", "bad");
    drawProblems(byId("problems"),
      [{ level: "critical", text: `${failure.message} These figures are old.` }]);
    byId("dashboard").classList.add("old");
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

byId("explain").addEventListener("submit", (event) => {
  event.preventDefault();
  explain(byId("url").value, byId("explanation"));
});

byId("kill").addEventListener("click", () => switchMode(byId("kill-result"), isAllOff() ? "config" : "off"));

for (const id of ["scope", "period"]) byId(id).addEventListener("change", draw);
poll();
