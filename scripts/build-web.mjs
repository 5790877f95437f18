// Builds the browser files that the binary embeds. With --check, fails if the committed ones are stale.

import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

const SDK = "crates/seqline-server/assets/seqline.js";
const DEMO = "crates/seqline/assets/demo";

/** The chat loads the SDK from the server, as any page without a bundler would. */
const servedSdk = {
  name: "served-sdk",
  setup(bundler) {
    bundler.onResolve({ filter: /^seqline$/ }, () => ({ path: "./seqline.js", external: true }));
  },
};

async function bundle(entry, options) {
  const common = { bundle: true, minify: true, format: "esm", target: "es2022", write: false };
  const { outputFiles } = await build({ entryPoints: [entry], ...common, ...options });
  return outputFiles[0].text;
}

const files = {
  [SDK]: await bundle("sdk/src/index.ts"),
  [`${DEMO}/app.js`]: await bundle("demo/src/main.ts", { plugins: [servedSdk] }),
  [`${DEMO}/style.css`]: await bundle("demo/styles/index.css"),
  [`${DEMO}/index.html`]: await readFile("demo/index.html", "utf8"),
  [`${DEMO}/icon.svg`]: await readFile("demo/icon.svg", "utf8"),
};

for (const [path, text] of Object.entries(files)) {
  if (text === (await readFile(path, "utf8").catch(() => undefined))) continue;
  if (process.argv.includes("--check")) {
    console.error(`${path} is stale: run \`npm run build\` and commit the result`);
    process.exitCode = 1;
  } else {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, text);
  }
}

console.log(`seqline.js: ${Buffer.byteLength(files[SDK])} bytes, ${gzipSync(files[SDK]).length} gzipped`);
