"use strict";
// The network's plan, if the bundle has one: pipes in grey, and a symbol for each tank, source, pump and instrument.

const SYMBOLS = {
  tank: "M-16,-18V14H16V-18", reservoir: "M-22,-10L-14,10H14L22,-10Z", valve: "M-10,-7V7L10,-7V7Z",
  pump: "M-11,0a11,11 0 1 0 22,0a11,11 0 1 0 -22,0M-5,-6L7,0L-5,6Z", junction: "M-5,0a5,5 0 1 0 10,0a5,5 0 1 0 -10,0", pipe: "M-5,-5H5V5H-5Z",
};
const FEW_FEATURES = 45;  // on a larger plan, only tanks and trouble get a label
let plan = null, planOf = null;

function feature({ name, kind, at, tags, full }, now, near, crowded) {
  const its = Object.entries(tags).filter(([tag]) => now.has(tag)).map(([tag, measures]) => ({ ...now.get(tag), measures }));
  const named = its.find((tag) => tag.trust === "inconsistent"), troubled = its.some((tag) => near.has(tag.name) || look(tag.trust)[0] === "warn");
  const [level, status] = ["level", "status"].map((measures) => its.find((tag) => tag.measures === measures));
  const sensor = named ?? its.find((tag) => !tag.input), believed = level && (level === named ? level.expected : level.measured);
  const depth = 32 * Math.min(Math.max((believed ?? 0) / full || 0, 0), 1);
  const label = !sensor ? "" : named ? `reads ${number(named.measured, 3)}, expected ${number(named.expected, 3)}`
    : status?.measured === 0 ? "off" : `${number(sensor.measured, 3)} ${sensor.unit}`;
  const lines = crowded && kind !== "tank" && !named && !troubled ? [] : [(named ? "▲ " : troubled ? "◆ " : "") + name, label];
  const above = kind === "pump" && status?.measured === 0 || kind === "tank";
  const place = (k) => kind === "pipe" ? { x: -10, y: -26 + 15 * k, class: "beside" } : { y: (above ? -40 : 27) + 15 * k };
  return make("g", { transform: `translate(${at})${crowded ? " scale(.7)" : ""}`, class: named ? "named" : troubled ? "troubled" : "" },
    make("title", {}, `${name} ${label}`), make("path", { class: status?.measured > 0 ? "symbol running" : "symbol", d: SYMBOLS[kind] }),
    make("path", { class: "water", d: depth ? `M-15,13H15v${-depth}H-15Z` : "" }),
    ...lines.map((line, k) => make("text", place(k), line)));
}

async function showMap(view) {
  if (view.plan !== planOf) {
    planOf = view.plan;
    plan = await fetch("plan").then((reply) => reply.json(), () => planOf = null);
  }
  byId("network").hidden = !plan;
  if (!plan) return;
  const now = new Map(view.mapped.map((tag) => [tag.name, tag])), near = new Set(view.alarms.flatMap((alarm) => alarm.near ?? []));
  plan.path ??= plan.pipes.map(([x, y, toX, toY]) => `M${x},${y}L${toX},${toY}`).join("");
  fill("map", make("svg", { viewBox: `-90 -65 ${plan.size[0] + 180} ${plan.size[1] + 125}`, role: "img", "aria-label": "The network's plan" },
    make("path", { class: "pipes", d: plan.path }), ...plan.features.map((each) => feature(each, now, near, plan.features.length > FEW_FEATURES))));
}
