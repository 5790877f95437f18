/** A page that lists a room, and greets it. Its query has the server's URL and a token. */

import { type ReactNode, StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { SeqlineProvider, useMessages } from "seqline/react";

const { url = "", token } = Object.fromEntries(new URLSearchParams(location.search));

function Room(): ReactNode {
  const { entries, channel, live } = useMessages<{ text: string }>("room:lobby");
  return (
    <>
      {entries.map(({ key, from, data, status }) => (
        <p key={key}>{`${from}: ${data.text} (${status})`}</p>
      ))}
      <button type="button" disabled={!live} onClick={() => channel?.send({ text: "from the page" })}>
        Greet
      </button>
    </>
  );
}

createRoot(document.querySelector("main") as HTMLElement).render(
  <StrictMode>
    <SeqlineProvider url={url} user="alice" token={token}>
      <Room />
    </SeqlineProvider>
  </StrictMode>,
);
