/** The check of the docs' examples, which is worth nothing unless it can fail. */

import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";

const CHECK = fileURLToPath(new URL("../../scripts/check-docs.mjs", import.meta.url));

const PAGE = `<!-- declare const text: string; -->
~~~ts
room.send({ text });
~~~

~~~ts
room.subscribe({ newest: 50 });
room.send({ text });
~~~

- In a list:
  ~~~tsx
  import { Sekline } from "seqline";
  const status = <p>{client.state.mood}</p>;
  ~~~

~~~js
import { Seqline } from "https://example.com/seqline.js";
new Seqline("/rt").open();
~~~
`;

test("names the line of each wrong example, and of no other", () => {
  const folder = mkdtempSync(join(tmpdir(), "seqline-docs-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "page.md"), PAGE.replaceAll("~", "`"));
  const { status, stderr } = spawnSync(process.execPath, [CHECK, "page.md"], { cwd: folder, encoding: "utf8" });
  expect(stderr.match(/^page\.md:.*/gm)).toEqual([
    expect.stringMatching(/:7: .*'newest'/),
    expect.stringMatching(/:8: .*'text'/),
    expect.stringMatching(/:13: .*'Sekline'/),
    expect.stringMatching(/:14: .*'mood'/),
    expect.stringMatching(/:19: .*'open'/),
  ]);
  expect(status).toBe(1);
});
