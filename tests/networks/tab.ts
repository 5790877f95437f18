/** A client in a tab of `pages/bare.ts`, as far as it shows from outside. */

import type { Page } from "puppeteer-core";
import type { SeqlineOptions } from "seqline";
import { ROOM } from "../support/scene.js";
import { mintToken } from "../support/server.js";

export async function joinIn(tab: Page, url: string, user: string, options: SeqlineOptions = {}, channels = [ROOM]) {
  const all = { user, token: mintToken(user), ...options };
  const joined = await tab.evaluateHandle((...given) => bare.join(...given), url, channels, all);
  return {
    heard: () => joined.evaluate(({ heard }) => heard.flatMap(({ data }) => data)),
    state: () => joined.evaluate(({ client }) => client.state.status),
    /** Each transport that it has connected over, in order. */
    transports: () => joined.evaluate(({ states }) => states.flatMap((it) => ("transport" in it ? it.transport : []))),
    /** The message of each fault that has cost it a link or an attempt. */
    faults: () => joined.evaluate(({ states }) => states.flatMap((it) => ("error" in it ? it.error.message : []))),
    /** Resolves with the outcome's status. */
    send: (data: unknown) =>
      joined.evaluate(
        async ({ client }, name, data) => (await client.channel(name).send(data).done).status,
        channels[0] as string,
        data,
      ),
    close: () => joined.evaluate(({ client }) => client.close()),
  };
}
