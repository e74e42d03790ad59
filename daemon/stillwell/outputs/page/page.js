"use strict";
// Names come from users' files, so they only ever become text nodes, never markup.

const POLL_MS = 500, STALE_MS = 3000;
const WIDTH = 480, HEIGHT = 140, LEFT = 52, BOTTOM = 18;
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
const number = (x, digits = 4) => x === null ? "–" : Math.abs(x) >= 10 ** digits ? x.toFixed(0)
  : Math.abs(x) < 1 && digits > 2 ? x.toFixed(digits - 1) : x.toPrecision(digits);
const when = (time) => new Date(time).toLocaleString("sv-SE");
let chosen = [], heard = -Infinity, lastSample = null, tileNames = "";

function make(tag, attributes, ...children) {
  const isDrawing = ["svg", "path", "text"].includes(tag);
  const node = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

// Leaves what has not changed alone, so that it can be selected and is not announced again.
function fill(id, children) {
  const parent = byId(id), fresh = parent.cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(parent)) parent.replaceChildren(...fresh.childNodes);
}

function listed(tags, most = 8) {
  return tags.slice(0, most).map((tag) => tag.name).join(", ") + (tags.length > most ? ` and ${tags.length - most} more` : "");
}

const near = (alarm, most) => alarm.near ? ` near ${listed(alarm.near.map((name) => ({ name })), most)}` : "";

function showAlarms(view) {
  const now = new Map(view.tags.map((tag) => [tag.name, tag]));
  const cards = view.alarms.map((alarm) => {
    const attack = ATTACKS.includes(alarm.alarm);
    const details = alarm.alarm !== ATTACKS[0] ? [] : alarm.tags.slice(0, 6).filter((tag) => now.has(tag.name)).map(
      ({ name, lie }) => `${name} reads ${number(now.get(name).measured)}, expected ${number(now.get(name).expected)}`
        + (lie && lie !== "unknown" ? ` (${lie})` : ""));
    if (alarm.alarm === "display_mismatch") details.push(...alarm.tags.filter(({ name }) => Object.hasOwn(view.shown, name)).map(
      ({ name }) => `${name} reads ${number(view.shown[name][0])}, and the HMI shows ${number(view.shown[name][1])}`));
    return make("div", { class: attack ? "alarm attack" : "alarm" },
      make("b", {}, `${attack ? "▲" : "◆"} ${TITLES[alarm.alarm]}${alarm.tags.length ? ": " : ""}${listed(alarm.tags)}${near(alarm)}`),
      make("p", {}, `Since ${when(alarm.onset)}. ${alarm.check}`), make("p", {}, details.join(" · ")));
  });
  const jobs = new Map();
  for (const { tag, end, user, note } of view.maintenance) {
    const text = `Set aside by ${user} until ${when(end)}. ${note}`;
    jobs.set(text, [...jobs.get(text) ?? [], { name: tag }]);
  }
  const work = [...jobs].map(([text, its]) => make("div", { class: "alarm planned" },
    make("b", {}, `Maintenance: ${listed(its)}`), make("p", {}, text)));
  fill("alarms", [...cards, ...work, ...view.faults.map((fault) => make("div", { class: "alarm" }, `◆ ${fault}`))]);
}

// Tiles are kept between updates, so that a click or the keyboard's focus is not lost.
function showTags(view) {
  const names = JSON.stringify(view.tags.map((tag) => [tag.name, tag.input]));
  if (names !== tileNames) {
    tileNames = names;
    for (const [id, input] of [["sensors", false], ["inputs", true]]) {
      byId(id).replaceChildren(...view.tags.filter((tag) => tag.input === input).map(({ name }) => {
        const tile = make(input ? "div" : "button", { title: name },
          make("b", {}, name), make("span", { class: "value" }), make("small", {}), make("small", {}));
        if (!input) tile.onclick = () => {
          chosen = chosen.includes(name) ? chosen.filter((other) => other !== name) : [name, ...chosen].slice(0, 4);
        };
        return tile;
      }));
    }
  }
  [...byId("sensors").children, ...byId("inputs").children].forEach((tile, i) => {
    const tag = view.tags[i], [style, sign] = look(tag.trust);
    tile.className = `tile ${style}`;
    if (!tag.input) tile.setAttribute("aria-pressed", chosen.includes(tag.name));
    tile.children[1].textContent = `${number(tag.measured)} ${unit(view, tag.name)}`;
    tile.children[2].textContent = sign + tag.trust;
    tile.children[3].textContent = tag.input ? "" : tag.bound === null ? "not checked"
      : `${tag.quality === "good" ? "checked to" : `${tag.quality},`} ±${Number(tag.bound.toPrecision(2))} ${unit(view, tag.name)}`;
  });
}

const unit = (view, name) => Object.hasOwn(view.units, name) ? view.units[name] : "";

// The runs of consecutive indices at which a series is known, so that a gap stays a gap.
function runs(values) {
  const found = [[]];
  values.forEach((value, i) => value === null ? found.push([]) : found.at(-1).push(i));
  return found.filter((run) => run.length);
}

function drawTrend(view, trend) {
  const { times } = view, edge = (sign) => trend.estimated.map((v, i) => v === null ? null : v + 2 * sign * trend.sd[i]);
  const upper = edge(1), lower = edge(-1), values = [...trend.measured, ...trend.estimated].filter((v) => v !== null);
  const trust = view.tags.find((tag) => tag.name === trend.name).trust;
  const caption = make("figcaption", {}, make("b", {}, trend.name), ` ${unit(view, trend.name)} `,
    trust === "trusted" ? "" : look(trust)[1] + trust);
  if (!values.length) return make("figure", {}, caption, "No data yet.");
  const least = Math.min(...values), most = Math.max(...values), margin = (most - least) * 0.12 || 0.01;
  const low = least - margin, high = most + margin, floor = HEIGHT - BOTTOM;
  const x = (i) => LEFT + (WIDTH - LEFT - 4) * (times[i] - times[0]) / (times.at(-1) - times[0] || 1);
  const y = (v) => Math.min(Math.max(floor * (high - v) / (high - low), 0), floor);
  const points = (run, series) => run.map((i) => `${x(i).toFixed(1)},${y(series[i]).toFixed(1)}`).join(" ");
  const line = (series) => runs(series).map((run) => `M${points(run, series)}h.5`).join("");
  const band = runs(upper).map((run) => `M${points(run, upper)} ${points([...run].reverse(), lower)}Z`).join("");
  const clock = (i) => times.at(-1) - times[0] > 43200 ? when(times[i] * 1000).slice(0, 16) : when(times[i] * 1000).slice(11);
  const levels = [least, (least + most) / 2, most];
  return make("figure", {}, caption,
    make("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `Trend of ${trend.name}` },
      make("path", { class: "grid", d: levels.map((v) => `M${LEFT},${y(v)}H${WIDTH}`).join("") }),
      ...levels.map((v) => make("text", { x: LEFT - 5, y: y(v) + 4, "text-anchor": "end" }, number(v))),
      make("text", { x: LEFT, y: HEIGHT - 4 }, clock(0)),
      make("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, clock(times.length - 1)),
      make("path", { class: "band", d: band }),
      make("path", { class: trust === "inconsistent" ? "measured named" : "measured", d: line(trend.measured) }),
      make("path", { class: "estimated", d: line(trend.estimated) })));
}

function show(view) {
  const [style, sign] = look(view.quality), count = view.alarms.length;
  document.title = `${count ? "▲ " : ""}${view.site} · Stillwell`;
  byId("site").textContent = view.site;
  byId("overall").className = style;
  fill("overall", [`${sign}Estimate ${view.quality} · ${count || "no"} active alarm${count === 1 ? "" : "s"}`
    + (view.advice ? ` · advice: ${view.advice === "fallback" ? "▲ FALL BACK" : "stay on primary control"}` : "")]);
  byId("clock").textContent = view.time ? `Last sample ${when(view.time)}` : "Waiting for the first sample";
  showAlarms(view);
  showTags(view);
  fill("trends", view.trends.map((trend) => drawTrend(view, trend)));
  fill("states", view.states.map((state) => make("tr", {}, make("td", {}, state.name),
    make("td", { class: "number" }, `${number(state.value)} ${unit(view, state.name)}`),
    make("td", { class: "number" }, number(state.sd, 2)),
    make("td", { class: look(state.quality)[0] }, look(state.quality)[1] + state.quality))));
  const events = view.events.map((event) => make("tr", {}, make("td", {}, when(event.time).slice(5)),
    make("td", {}, event.event), make("td", {}, `${TITLES[event.alarm]} ${listed(event.tags, 4)}${near(event, 4)}`)));
  fill("events", events.length ? events : [make("tr", {}, make("td", {}, "None."))]);
}

// Judged by this browser's own clock, so that no reply at all is needed to show that data is old.
function checkAge() {
  const stale = Date.now() - heard > STALE_MS;
  document.body.classList.toggle("stale", stale);
  if (!stale) return;
  document.title = "NOT LIVE · Stillwell";
  byId("overall").className = "warn";
  fill("overall", ["◆ State unknown"]);
  fill("stale", [`◆ NOT LIVE. The daemon is silent or stuck.${lastSample ? ` What is shown is from ${when(lastSample)}.` : ""}`]);
}

async function poll() {
  try {
    const query = new URLSearchParams(chosen.map((name) => ["trend", name]));
    const view = await (await fetch(`view?${query}`, { signal: AbortSignal.timeout(STALE_MS) })).json();
    if (view.healthy) {
      show(view);
      [heard, lastSample] = [Date.now(), view.time];
    }
  } catch (error) {
    console.warn(error);
  }
  checkAge();
  setTimeout(poll, POLL_MS);
}

poll();
setInterval(checkAge, POLL_MS);
document.addEventListener("visibilitychange", checkAge);
