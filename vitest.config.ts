import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { defaultExclude, defineConfig } from "vitest/config";

const SOURCE = fileURLToPath(new URL("sdk/src", import.meta.url));

const END_TO_END = "tests/**/*.test.ts";
/** These choose their store themselves. */
const FOR_ONE_STORE = [
  "tests/{chaos,redis}/**",
  "tests/{released,sqlite}.test.ts",
  "tests/beside/{revoking,webhooks}.test.ts",
  "tests/{files/nodes,files/sync.linux,push/nodes,operating/backup,operating/moving}.test.ts",
];
/** The suites that lean on the store the most, or on a backend. */
const ON_BOTH_STORES = [
  "tests/{backend,documents/stock,documents/provider,identity,links,presence,resuming,sending,beside/cookies,beside/deciding}.test.ts",
  "tests/files/{access,limits,retention,storage}.test.ts",
  "tests/push/{delivery,notify,subscriptions,visibility}.test.ts",
  "tests/{files/browser,files/node-sdk,push/browser}.test.ts",
  "tests/operating/{logs,metrics}.test.ts",
];
/** These need strace, prlimit or /proc. */
const NOT_HERE = process.platform === "linux" ? [] : ["tests/**/*.linux.test.ts"];

/** `SEQLINE_TEST_STORE=redis npm test` runs all end-to-end suites on Redis, and nothing else. */
const projects =
  process.env.SEQLINE_TEST_STORE === "redis"
    ? [{ name: "on Redis", include: [END_TO_END], exclude: [...FOR_ONE_STORE, ...NOT_HERE] }]
    : [
        { name: "all", include: ["sdk/test/**/*.test.ts", END_TO_END], exclude: [...defaultExclude, ...NOT_HERE] },
        { name: "again on Redis", include: ON_BOTH_STORES, env: { SEQLINE_TEST_STORE: "redis" } },
      ];

export default defineConfig({
  resolve: { alias: [{ find: /^seqline(\/.+)?$/, replacement: `${SOURCE}$1/index.ts` }] },
  test: {
    projects: projects.map((test) => ({ extends: true, test })),
    // By default two cores get one worker, and most tests spend their time waiting.
    maxWorkers: Math.max(2, availableParallelism() - 1),
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { requireAssertions: true, poll: { timeout: 20_000, interval: 10 } },
  },
});
