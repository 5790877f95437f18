import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const SOURCE = fileURLToPath(new URL("sdk/src", import.meta.url));

export default defineConfig({
  resolve: { alias: [{ find: /^seqline(\/.+)?$/, replacement: `${SOURCE}$1/index.ts` }] },
  test: {
    include: ["sdk/test/**/*.test.ts", "tests/**/*.test.ts"],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { requireAssertions: true, poll: { timeout: 20_000, interval: 10 } },
  },
});
