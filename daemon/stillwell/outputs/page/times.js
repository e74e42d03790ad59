"use strict";
// Every time is shown in this browser's zone, and says which that is.

const CLOCK = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" });
const ZONE = new Intl.DateTimeFormat("en-GB", { timeZoneName: "short" });
const when = (time) => `${CLOCK.format(new Date(time))} ${ZONE.formatToParts(new Date(time)).at(-1).value}`;

for (const time of document.querySelectorAll("time")) time.textContent = when(time.dateTime);
