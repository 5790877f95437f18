import { decode } from "../protocol/codec.js";
import type { ServerFrame } from "../protocol/frames.js";

/**
 * Reads frames that come a line each, bare or as the data of SSE events, and skips every other line.
 * After each piece of the stream it calls `onFrame` with nothing, since half a frame is a sign of life too.
 */
export async function readLines(
  stream: ReadableStream<Uint8Array>,
  onFrame: (frame?: ServerFrame) => void,
): Promise<void> {
  const reader = stream.getReader();
  const decoder = new TextDecoder();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = decoder.decode(value, { stream: true }).split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() as string;
    for (const line of lines) {
      const frame = line && decode(line.replace(/^data:/, ""));
      if (frame) onFrame(frame);
    }
    onFrame();
  }
}

/** Where there are no close codes, an error about no request and no channel is what ends a connection. */
export function isEnding(frame?: ServerFrame): frame is ServerFrame & { type: "error" } {
  return frame?.type === "error" && !frame.ref && !frame.channel;
}
