/** For scripts/installs. These fetch packages or need Docker Compose, so `npm test` leaves them out. */

import { defineConfig } from "vitest/config";
import base from "../../vitest.config.js";

export default defineConfig({
  resolve: base.resolve,
  test: { ...base.test, projects: undefined, include: ["tests/installs/*.check.ts"], hookTimeout: 600_000 },
});
