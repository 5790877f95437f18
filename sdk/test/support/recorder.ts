import type { Channel, ConnectionState, Message, Seqline, SeqlineError, SubscribeOptions } from "seqline";

export interface Heard {
  /** Each message's data, with `live`, `reset:<reason>` and `end:<code>` where they came. */
  story: unknown[];
  /** Each message's data alone. */
  data: unknown[];
  messages: Message[];
  stop(): void;
}

/** Subscribes and writes down all that the subscription is told. */
export function listen(channel: Channel, options: SubscribeOptions = {}): Heard {
  const heard: Omit<Heard, "stop"> = { story: [], data: [], messages: [] };
  const stop = channel.subscribe({
    ...options,
    onMessage(message) {
      heard.story.push(message.data);
      heard.data.push(message.data);
      heard.messages.push(message);
      options.onMessage?.(message);
    },
    onLive: () => heard.story.push("live"),
    onReset: ({ reason }) => heard.story.push(`reset:${reason}`),
    onEnd: ({ code }) => heard.story.push(`end:${code}`),
  });
  return { ...heard, stop };
}

export interface Observed {
  client: Seqline;
  states: ConnectionState[];
  errors: SeqlineError[];
}

/** Writes down a client's states and errors. */
export function observe(client: Seqline): Observed {
  const observed: Observed = { client, states: [], errors: [] };
  client.on("state", (state) => observed.states.push(state));
  client.on("error", (error) => observed.errors.push(error));
  return observed;
}

/** The whole numbers from `first` to `last`. */
export function range(first: number, last: number): number[] {
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}

/** A token callback that throws, then hangs, then works. */
export function unreliable(token: () => string): () => string | Promise<string> {
  let calls = 0;
  return () => {
    if (++calls === 1) throw new Error("the backend is down");
    return calls === 2 ? new Promise(() => {}) : token();
  };
}
