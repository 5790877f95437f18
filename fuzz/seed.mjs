// Starts each target's corpus from the wire fixtures: their frames, cursors and names.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";

const seeds = { frames: new Set(), cursors: new Set(), names: new Set() };

const fixtures = readFileSync(new URL("../tests/fixtures/wire.json", import.meta.url), "utf8");
JSON.parse(fixtures, (key, value) => {
  if (value?.type) seeds.frames.add(JSON.stringify(value)).add(JSON.stringify(value, null, 1));
  if (["cursor", "head", "after", "before"].includes(key)) seeds.cursors.add(value);
  if (["channel", "id", "user", "from"].includes(key)) seeds.names.add(value);
  return value;
});

for (const [target, texts] of Object.entries(seeds)) {
  const folder = new URL(`corpus/${target}/`, import.meta.url);
  mkdirSync(folder, { recursive: true });
  for (const [index, text] of [...texts].entries()) writeFileSync(new URL(`seed-${index}`, folder), text);
}
