/** A node's `/metrics`, as a scraper reads it. */

import { call } from "./http.js";
import { API_KEY } from "./server.js";

export async function scrape(server: { url: string }): Promise<string> {
  return (await call(server, "GET", "/metrics", { as: API_KEY })).text();
}

/** One series, such as `resets_total{reason="expired"}`, without `seqline_`. One that hasn't begun is 0. */
export async function metric(server: { url: string }, series: string): Promise<number> {
  const line = (await scrape(server)).split("\n").find((line) => line.startsWith(`seqline_${series} `));
  return Number(line?.split(" ").at(-1) ?? 0);
}
