/** Numbers and times, in the browser's language and zone. */

import { make } from "./page.js";

const WHOLE = new Intl.NumberFormat();
const ROUGH = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const whole = (value: number): string => WHOLE.format(value);
export const rough = (value: number): string => ROUGH.format(value);
export const counted = (count: number, noun: string): string => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Today's times have no date. */
export function timeText(timeMs: number): string {
  const today = new Date(timeMs).toDateString() === new Date().toDateString();
  return (today ? CLOCK : CALENDAR).format(timeMs);
}

export function time(timeMs: number): HTMLElement {
  const exact = new Date(timeMs).toISOString();
  return make("time", { datetime: exact, title: exact }, timeText(timeMs));
}

/** How many messages lie after one cursor, through another. */
export function distance(after: string, through: string): number {
  return Number.parseInt(through, 10) - Number.parseInt(after, 10);
}
