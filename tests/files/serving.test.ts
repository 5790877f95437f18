/** What a download's headers make of a file's type and name. */

import { dirname } from "node:path";
import { expect, test } from "vitest";
import { call, verdict } from "../support/http.js";
import { startServer } from "../support/scene.js";
import { BOB, download, filesIn, kept, link, store } from "./files.js";

const PAGE = "<!doctype html><script>document.title = 'ran'</script>";
const BYTES = "application/octet-stream";

test("only plain pictures, sound and video are shown, and the rest is a download that can't run", async () => {
  const server = await startServer();
  const shown = ["image/png", "image/jpeg", "image/gif", "image/webp", "audio/webm", "audio/mp4", "video/mp4"];
  const harmless = ["text/plain", "text/csv", "application/pdf", "application/json", "application/zip"];
  const active = [
    ...["text/html", "application/xhtml+xml", "image/svg+xml", "text/xml", "application/xml", "image/x-new+xml"],
    ...["text/javascript", "text/css", "application/wasm", "multipart/x-mixed-replace", "audio/x-mpegurl"],
  ];
  for (const type of [...shown, ...harmless, ...active]) {
    const file = await store(server, PAGE, { type, name: "index.html" });
    expect(file.type).toBe(type);
    const partly = { as: BOB, headers: { range: "bytes=0-20" } };
    for (const { headers } of [
      await download(server, file),
      await download(server, file, partly),
      await download(server, await link(server, file), {}),
      await call(server, "HEAD", file.url, { as: BOB }),
    ]) {
      expect(headers.get("x-content-type-options"), type).toBe("nosniff");
      expect(headers.get("content-type")?.split(";")[0], type).toBe(active.includes(type) ? BYTES : type);
      expect(headers.get("content-disposition"), type).toMatch(shown.includes(type) ? /^inline;/ : /^attachment;/);
      expect(headers.get("cache-control"), type).toContain("private");
      if (!shown.includes(type)) expect(headers.get("content-security-policy"), type).toContain("sandbox");
    }
  }
});

test("a type is reduced to its two words, and one that is no type to plain bytes", async () => {
  const server = await startServer();
  for (const [given, reduced] of [
    ["IMAGE/PNG", "image/png"],
    ["audio/webm;codecs=opus", "audio/webm"],
    ["Text/HTML ; charset=utf-8", "text/html"],
    // A browser goes by the last of a list.
    ["image/png, text/html", BYTES],
    ["image/png;x=1,text/html", "image/png"],
    ["png", BYTES],
    ["image/", BYTES],
    [`image/${"x".repeat(2000)}`, BYTES],
    [undefined, BYTES],
  ]) {
    const file = await store(server, PAGE, { type: given });
    expect(file.type, given).toBe(reduced);
    expect((await download(server, file)).headers.get("content-type"), given).toMatch(/^(?!text)[a-z]+\/[a-z-]+$/);
  }
});

/** RFC 6266: a quoted name in ASCII with no path or escape in it, and the true one percent-encoded. */
const DISPOSITION = /^attachment; filename="(?:(?!["\\/])[ -~])+"; filename\*=UTF-8''([\w!#$&+.^`|~%-]+)$/;

test("names in any script survive", async () => {
  const server = await startServer();
  const names = [
    "résumé.pdf",
    "отчёт 2026.txt",
    "報告書.docx",
    "تقرير.txt",
    "दस्तावेज़",
    "👩‍👩‍👧 (1).bin",
    "a+b=c&d 100%25;'.txt",
  ];
  for (const name of names) {
    const file = await store(server, "text", { name });
    expect(file.name).toBe(name);
    const [, encoded = ""] =
      DISPOSITION.exec((await download(server, file)).headers.get("content-disposition") ?? "") ?? [];
    expect(decodeURIComponent(encoded)).toBe(name);
  }
});

test("no name becomes a path or a header", async () => {
  const server = await startServer();
  const names = [
    "../../planted",
    "/planted",
    "..\\planted",
    "..",
    'planted"; x="y',
    "planted\r\nx-planted: 1",
    "planted\0.png",
  ];
  for (const name of names) {
    const response = await download(server, await store(server, "text", { name }));
    expect(response.headers.get("content-disposition"), name).toMatch(DISPOSITION);
    expect(response.headers.has("x-planted")).toBe(false);
    expect(await response.text()).toBe("text");
  }
  expect(kept(server)).toHaveLength(names.length);
  expect(filesIn(dirname(server.dataFolder)).filter(({ path }) => path.includes("planted"))).toEqual([]);
});

test("a long name is cut between characters and keeps its extension, and a missing one is made up", async () => {
  const server = await startServer();
  for (const letter of ["a", "é", "語", "🙂"]) {
    const { name } = await store(server, "text", { name: `${letter.repeat(300)}.jpeg` });
    expect(name).toBe(`${letter.repeat(Math.floor(250 / Buffer.byteLength(letter)))}.jpeg`);
  }
  const { name: allExtension } = await store(server, "text", { name: `a.${"é".repeat(300)}` });
  expect(Buffer.byteLength(allExtension)).toBeLessThanOrEqual(255);
  for (const name of [undefined, ""]) expect(await store(server, "text", { name })).toMatchObject({ name: "file" });
});

test("an id that is no file's is not found, whatever it spells", async () => {
  const server = await startServer();
  const { url } = await store(server, "text");
  for (const id of ["0".repeat(32), "incoming", "..%2F..%2Fseqline.db", "%00", "é".repeat(16)]) {
    const answer = await verdict(download(server, { url: url.replace(/\w+$/, id) }));
    expect(answer, id).toMatch(/^(404 not_found|400 bad_request)$/);
  }
});
