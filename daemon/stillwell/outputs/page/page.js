"use strict";
// Names come from users' files, so they only ever become text nodes, never markup.

const POLL_MS = 500, STALE_MS = 3000;
const MOST_CHOSEN = 4;
const ATTACKS = ["sensor_inconsistent", "process_mismatch", "display_mismatch"];
const TITLES = {
  sensor_inconsistent: "Sensor inconsistent", process_mismatch: "Process mismatch",
  instrument_fault: "Instrument fault", link_lost: "Link lost", blind: "Blind", display_mismatch: "Display mismatch",
};
// The style and sign of each abnormal word.
const LOOKS = {
  "inconsistent": ["bad", "▲ "], "fault": ["warn", "◆ "], "link lost": ["warn", "◆ "],
  "set aside": ["aside", "○ "], "no reading": ["aside", "– "], "out of service": ["aside", "– "],
  "uncertain": ["aside", "? "],
  "maintenance": ["aside", "– "], "degraded": ["warn", "◆ "], "unavailable": ["warn", "◆ "],
};

const byId = (id) => document.getElementById(id);
const look = (word) => LOOKS[word] ?? ["", ""];
const number = (x, digits = 4) => (x ?? null) === null ? "–" : Math.abs(x) >= 10 ** digits ? x.toFixed(0)
  : Math.abs(x) < 1 && digits > 2 ? x.toFixed(digits - 1)
  : x.toLocaleString("en", { maximumSignificantDigits: digits, minimumSignificantDigits: digits, useGrouping: false });
const amount = (x, tag) => `${number(x)} ${x === null ? "" : tag.unit}`.trim();
const expectation = (tag) => tag.expected === null ? "unknown"
  : `${number(tag.expected)}${tag.margin ? ` ± ${number(tag.margin, 2)}` : ""} ${tag.unit}`.trim();
// The address holds the choice of trends and the search, so that it can be reloaded or shared.
const query = new URLSearchParams(location.search);
let heard = -Infinity, lastSample = null, asked = 0, timer;

function make(tag, attributes, ...children) {
  const isDrawing = ["svg", "path", "g", "text", "title"].includes(tag);
  const node = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

// Changes only what differs, so that the focus, a selection and a click survive, and nothing is announced again.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) return void (old.data === fresh.data || (old.data = fresh.data));
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const children = [...fresh.childNodes];
  while (old.childNodes.length > children.length) old.lastChild.remove();
  children.forEach((child, i) => old.childNodes[i] ? patch(old.childNodes[i], child) : old.append(child));
}

function fill(id, ...children) {
  const fresh = byId(id).cloneNode();
  fresh.append(...children);
  patch(byId(id), fresh);
}

const listed = (names, most = 8, count = names.length) =>
  names.slice(0, most).join(", ") + (count > most ? ` and ${count - most} more` : "");

function headline(alarm) {
  const silent = !ATTACKS.includes(alarm.alarm) && alarm.devices.length;
  const names = listed(alarm.tags.map((tag) => tag.name), 8, alarm.count);
  return TITLES[alarm.alarm] + (alarm.near ? ` near ${listed(alarm.near)}` : "")
    + (silent ? `: ${listed(alarm.devices)} (${names})` : names && `: ${names}`);
}

function card(alarm) {
  const attack = ATTACKS.includes(alarm.alarm), display = alarm.alarm === "display_mismatch";
  const labels = ["Tag", "Reads", display ? "The HMI shows" : "Expected", "Onset", "Kind"];
  const rows = !attack ? [] : alarm.tags.map((tag) => make("tr", {}, ...[tag.name, amount(tag.measured, tag),
    display ? amount(tag.shown ?? null, tag) : expectation(tag), when(tag.onset ?? alarm.onset), tag.lie ?? "–",
  ].map((cell, k) => make("td", k ? { "data-label": labels[k] } : {}, cell))));
  return make("div", { class: attack ? "alarm attack" : "alarm" },
    make("b", {}, `${attack ? "▲" : "◆"} ${headline(alarm)}`),
    make("p", {}, `Since ${when(alarm.onset)}. ${alarm.check} `, make("a", { href: `incident/${alarm.incident}` }, `Why? Incident ${alarm.incident}`)),
    ...(alarm.broken ?? []).map((each) => make("p", {}, `Broken: ${each}`)),
    ...rows.length ? [make("table", {}, make("thead", {}, make("tr", {}, ...labels.map((label) => make("th", {}, label)))),
      make("tbody", {}, ...rows))] : []);
}

function showAlarms(view) {
  const jobs = new Map();
  for (const { tag, end, user, note } of view.maintenance) {
    const text = `Set aside by ${user} until ${when(end)}. ${note}`;
    jobs.set(text, [...jobs.get(text) ?? [], tag]);
  }
  const work = [...jobs].map(([text, its]) => make("div", { class: "alarm planned" },
    make("b", {}, `Maintenance: ${listed(its)}`), make("p", {}, text)));
  const faults = view.faults.length ? [make("div", { class: "alarm" }, ...view.faults.map((fault) => make("p", {}, `◆ ${fault}`)))] : [];
  fill("alarms", ...view.alarms.map(card), ...work, ...faults);
  fill("spoken", view.alarms.map(headline).join(". "));
}

function tile(tag, ...lines) {
  const [style, sign] = look(tag.trust), attributes = { class: `tile ${style}` };
  if (!tag.input) Object.assign(attributes, { "data-tag": tag.name, "aria-pressed": query.getAll("trend").includes(tag.name) });
  return make(tag.input ? "div" : "button", attributes, make("b", {}, tag.name), ...lines,
    make("small", {}, tag.trust === "trusted" && !tag.input && tag.bound === null ? "taken on trust" : sign + tag.trust));
}

function protection(tag) {
  if (tag.input) return "input";
  if (tag.trust !== "trusted" && tag.expected !== null) return `expected ${expectation(tag)}`;
  return tag.bound === null ? "◇ not checked" : `${tag.quality === "good" ? "checked to" : `${tag.quality},`} ± ${number(tag.bound, 2)} ${tag.unit}`;
}

function showTags(view) {
  fill("tags", ...view.tags.map((tag) => tile(tag, make("span", { class: "value" }, amount(tag.measured, tag)), make("small", {}, protection(tag)))));
  fill("count", (view.found > view.tags.length ? `${view.tags.length} of ${view.found}, trouble first; search for others`
    : "select one to see its trend") + (view.unchecked ? ` · ${view.unchecked} not checked` : ""));
}

// The first trend's tag, with a line to each tag that vouches for it.
function showWitnesses(tag) {
  fill("vouched", `What vouches for ${tag.name}`);
  const count = tag.witnesses.length, lines = tag.witnesses.map((other, k) => make("path",
    { d: `M0,${count / 2}C.6,${count / 2} .4,${k + 0.5} 1,${k + 0.5}`, class: other.trust === "trusted" ? "tie" : "tie cut" }));
  fill("witnesses", ...!count ? ["Nothing does. Only an exact repeat or a large jump would be noticed."] : [
    make("div", { class: "ties" }, tile({ ...tag, input: true }),
      make("svg", { viewBox: `0 0 1 ${count}`, preserveAspectRatio: "none", "aria-hidden": true }, ...lines),
      make("div", {}, ...tag.witnesses.map((other) => tile(other)))), tag.more ? `And ${tag.more} more.` : ""]);
}

// The runs of consecutive indices at which a series is known, so that a gap stays a gap.
function runs(values) {
  const found = [[]];
  values.forEach((value, i) => value === null ? found.push([]) : found.at(-1).push(i));
  return found.filter((run) => run.length);
}

function drawTrend({ times }, trend) {
  const { measured, expected, margin } = trend.past, edge = (sign) => expected.map((v, i) => v === null ? null : v + sign * margin[i]);
  const upper = edge(1), lower = edge(-1), values = [...measured, ...expected].filter((v) => v !== null);
  const caption = make("figcaption", {}, make("b", {}, trend.name), ` ${trend.unit} `,
    trend.trust === "trusted" ? "" : look(trend.trust)[1] + trend.trust);
  if (!values.length) return make("figure", {}, caption, "No data yet.");
  const least = Math.min(...values), most = Math.max(...values), room = (most - least) * 0.12 || 0.01;
  const low = least - room, high = most + room;
  const x = (i) => 1000 * (times[i] - times[0]) / (times.at(-1) - times[0] || 1);
  const y = (v) => Math.min(Math.max(100 * (high - v) / (high - low), 0), 100);
  const points = (run, series) => run.map((i) => `${x(i).toFixed(1)},${y(series[i]).toFixed(1)}`).join(" ");
  const line = (series) => runs(series).map((run) => `M${points(run, series)}h.5`).join("");
  const band = runs(upper).map((run) => `M${points(run, upper)} ${points([...run].reverse(), lower)}Z`).join("");
  const clock = (time) => when(time * 1000).slice(times.at(-1) - times[0] > 43200 ? 5 : 11);
  const labels = (style, texts) => make("div", { class: style }, ...texts.map((text) => make("span", {}, text)));
  return make("figure", {}, caption, make("div", { class: "plot" }, labels("levels", [high, (high + low) / 2, low].map((v) => number(v))),
    make("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", "aria-label": `Trend of ${trend.name}` },
      make("path", { class: "band", d: band }),
      make("path", { class: trend.trust === "inconsistent" ? "measured named" : "measured", d: line(measured) }),
      make("path", { class: "expected", d: line(expected) })),
    labels("times", [times[0], times.at(-1)].map(clock))));
}

function show(view) {
  const [style, sign] = look(view.quality), count = view.alarms.length;
  document.title = `${count ? "▲ " : ""}${view.site} · Stillwell`;
  fill("site", view.site);
  byId("overall").className = style;
  fill("overall", `${sign}Estimate ${view.quality} · ${count || "no"} active alarm${count === 1 ? "" : "s"}`
    + (view.advice ? ` · advice: ${view.advice === "fallback" ? "▲ FALL BACK" : "stay on primary control"}` : ""));
  fill("clock", view.time ? `Last reading ${when(view.time)}` : "Waiting for the first reading");
  showAlarms(view);
  showTags(view);
  showMap(view);
  fill("trends", ...view.trends.map((trend) => drawTrend(view, trend)));
  showWitnesses(view.trends[0]);
  byId("estimates").hidden = !view.states.length;
  fill("states", ...view.states.map((state) => make("tr", {}, make("td", {}, state.name),
    make("td", { class: "number" }, amount(state.value, state)), make("td", { class: "number" }, number(state.sd, 2)),
    make("td", { class: look(state.quality)[0] }, look(state.quality)[1] + state.quality))));
  const events = view.events.map((event) => make("li", {}, make("a", { href: `incident/${event.incident}` }, TITLES[event.alarm]),
    ` ${event.names.slice(0, 4).join(", ")}${event.names.length > 4 ? " and more" : ""}`, make("small", {}, when(event.time))));
  fill("events", ...events.length ? events : [make("li", {}, "None.")]);
}

// Judged by this browser's own clock, so that no reply at all is needed to show that data is old.
function checkAge() {
  const stale = Date.now() - heard > STALE_MS;
  document.body.classList.toggle("stale", stale);
  if (!stale) return;
  document.title = "NOT LIVE · Stillwell";
  byId("overall").className = "warn";
  fill("overall", "◆ State unknown");
  fill("stale", `◆ NOT LIVE. The daemon is silent or stuck.${lastSample ? ` What is shown is from ${when(lastSample)}.` : ""}`);
}

async function poll() {
  const number = ++asked;
  clearTimeout(timer);
  try {
    const view = await (await fetch(`view?${query}`, { signal: AbortSignal.timeout(STALE_MS) })).json();
    if (view.healthy && number === asked) {
      show(view);
      [heard, lastSample] = [Date.now(), view.time];
    }
  } catch (error) {
    console.warn(error);
  }
  checkAge();
  if (number === asked) timer = setTimeout(poll, POLL_MS);
}

function choose(key, values) {
  query.delete(key);
  for (const value of values) query.append(key, value);
  history.replaceState(null, "", `?${query}`);
  poll();
}

document.addEventListener("click", ({ target }) => {
  const name = target.closest("[data-tag]")?.dataset.tag, chosen = query.getAll("trend");
  if (name === undefined) return;
  choose("trend", chosen.includes(name) ? chosen.filter((other) => other !== name) : [name, ...chosen].slice(0, MOST_CHOSEN));
  if (!chosen.includes(name) && byId("trends").getBoundingClientRect().top < 0) byId("chosen").scrollIntoView();
});
byId("find").value = query.get("find") ?? "";
byId("find").addEventListener("input", ({ target }) => choose("find", target.value ? [target.value] : []));
poll();
setInterval(checkAge, POLL_MS);
document.addEventListener("visibilitychange", checkAge);
