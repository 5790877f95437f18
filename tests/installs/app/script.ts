/** A Node script that publishes as the backend, answers as a user, and prints what the room then has. */

import { Seqline } from "seqline";
import { Backend, mintToken } from "seqline/server";

const [url = "", apiKey = "", tokenSecret = ""] = process.argv.slice(2);
const grants = { subscribe: ["room:*"], publish: ["room:*"] };
const client = new Seqline(url, { token: () => mintToken(tokenSecret, "bob", grants) });
const room = client.channel<string>("room:lobby");

await new Backend(url, apiKey).publish("room:lobby", { data: "ping" });
room.subscribe({
  after: "oldest",
  onMessage({ seq, from, data }) {
    console.log(seq, from ?? "backend", data);
    if (data === "ping") room.send("pong");
    else client.close();
  },
});
