/** The two ends of a shared link. Every tab hears what the server says, and judges it by its own cursors. */

import type { Waiter } from "../connection/requests.js";
import type { Line } from "../context.js";
import { type ClientFrame, type Delivery, isWhole, type Limits, type Request } from "../protocol/frames.js";
import { newId } from "../protocol/names.js";
import type { Relayed } from "./notes.js";

/** What a tab does with its link's notes, whichever end it is at. */
export interface End extends Line {
  take(from: string, note: Relayed | { type: "leave" }): void;
  /** Passes on what the server said, if this end holds the link and others want it. */
  share?(delivery: Delivery): void;
}

type Post = (note: Relayed) => void;

/** The leader's end. It knows only which tabs want which channel, so that one of them leaving doesn't end it for all. */
export function leadingEnd(link: Line, post: Post, onDelivery: (delivery: Delivery) => void): End {
  /** The leader itself is `""`. */
  const tabsByChannel = new Map<string, Set<string>>();

  const write = (frame: ClientFrame, tab = ""): void => {
    if (frame.type === "unsubscribe") {
      const tabs = tabsByChannel.get(frame.channel);
      if (!tabs?.delete(tab) || tabs.size > 0) return;
      tabsByChannel.delete(frame.channel);
    }
    link.write(frame);
  };

  const request = (asked: Request, waiter: Waiter, tab = ""): void => {
    const { type, channel } = asked;
    if (type === "subscribe") tabsByChannel.set(channel, (tabsByChannel.get(channel) ?? new Set()).add(tab));
    link.request(asked, {
      ...waiter,
      onAnswer(answer) {
        // One tab's bad cursor may have cost the others their subscription. A reset has them ask again.
        if (type === "subscribe" && answer.type === "error") onDelivery({ type: "reset", channel });
        waiter.onAnswer(answer);
      },
    });
  };

  return {
    limits: link.limits,
    write,
    request: request as Line["request"],
    share(delivery) {
      if ([...(tabsByChannel.get(delivery.channel) ?? [])].some(Boolean)) post({ type: "delivery", delivery });
    },
    take(from, note) {
      if (note.type === "write") write(note.frame, from);
      if (note.type === "leave")
        for (const channel of tabsByChannel.keys()) write({ type: "unsubscribe", channel }, from);
      if (note.type !== "request") return;
      const { ref, requestMs: timeoutMs } = note;
      const onAnswer: Waiter["onAnswer"] = (answer) => post({ type: "answer", ref, answer });
      request(note.request, { timeoutMs, onAnswer, onOverdue: () => post({ type: "answer", ref }) }, from);
    },
  };
}

/** A follower's end. It keeps no time: the leader says what is overdue, and the election notices a silent leader. */
export function followingEnd(limits: Limits, post: Post, onDelivery: (delivery: Delivery) => void): End {
  const waiters = new Map<string, Waiter>();
  return {
    limits,
    write: (frame) => post({ type: "write", frame }),
    request(request, waiter) {
      const ref = newId(0);
      waiters.set(ref, waiter as Waiter);
      post({ type: "request", request, ref, requestMs: waiter.timeoutMs });
    },
    take(_from, note) {
      if (note.type === "delivery") onDelivery(note.delivery);
      if (note.type !== "answer") return;
      const waiter = waiters.get(note.ref);
      if (!note.answer) return waiter?.onOverdue?.();
      if (isWhole(note.answer)) waiters.delete(note.ref);
      waiter?.onAnswer(note.answer);
    },
  };
}
