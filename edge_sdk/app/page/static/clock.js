// Every time on the page is on the meter's clock, whatever zone the browser is in, because the meter's days are.
// A "wall" date is a Date whose UTC fields read what that clock reads.

let zone;
let offsets;

export function setZone(name) {
  if (name !== zone) offsets = new Intl.DateTimeFormat("en", { timeZone: name, timeZoneName: "longOffset" });
  zone = name;
}

export const zoneName = () => zone;

function offsetAt(seconds) {
  const [, sign = "+", hours = 0, minutes = 0] = offsets.format(seconds * 1000).match(/GMT(?:([+-])(\d+):(\d+))?/);
  return (sign === "-" ? -60 : 60) * (60 * hours + Number(minutes));
}

export const wall = (seconds) => new Date((seconds + offsetAt(seconds)) * 1000);

// Of an hour that the clock repeats, this gives the first. An hour that it skips gives the one after.
export function instant(date) {
  const read = date / 1000;
  const tries = [read - 86400, read + 86400].map((near) => read - offsetAt(near));
  return tries.find((seconds) => seconds + offsetAt(seconds) === read) ?? tries[0];
}

// As date and datetime-local fields spell them.
export const isoDay = (seconds) => wall(seconds).toISOString().slice(0, 10);
export const isoTime = (seconds) => wall(seconds).toISOString().slice(0, 19);
export const fromIsoTime = (text) => instant(new Date(`${text}Z`));

export const addDays = (day, days) => new Date(Date.parse(day) + days * 864e5).toISOString().slice(0, 10);
export const midnight = (day) => instant(new Date(day));

export const spell = (date, options) => date.toLocaleString(undefined, { timeZone: "UTC", ...options });
export const timeOfDay = (seconds) => spell(wall(seconds), { timeStyle: "short" });

export function dayName(day) {
  const today = isoDay(Date.now() / 1000);
  if (day === today) return "Today";
  if (day === addDays(today, -1)) return "Yesterday";
  const year = day.slice(0, 4) === today.slice(0, 4) ? undefined : "numeric";
  return spell(new Date(day), { weekday: "short", day: "numeric", month: "short", year });
}

export function moment(seconds) {
  return `${dayName(isoDay(seconds))}, ${timeOfDay(seconds)}`;
}

export const interval = (from, to) => `${moment(from)} – ${isoDay(from) === isoDay(to) ? timeOfDay(to) : moment(to)}`;

// A board that was never told where it is runs on UTC, and then its days start at the wrong hour.
export const hoursAhead = () => offsetAt(Date.now() / 1000) / 3600 + new Date().getTimezoneOffset() / 60;
