import { readFileSync } from "node:fs";
import ts from "typescript";
import { expect, test } from "vitest";

/** What these export is seen by applications, the other entries, the server, or by tabs that run another build. */
const OUTWARD = ["index", "hook", "protocol/frames", "outbox/entry", "tabs/notes"].map((name) => `sdk/src/${name}.ts`);

const program = ts.createProgram(OUTWARD, { strict: true, types: [], lib: ["lib.es2022.d.ts", "lib.dom.d.ts"] });
const checker = program.getTypeChecker();
const shortened = readFileSync("scripts/inner-names.txt", "utf8").split(/\s+/);

function isOurs(symbol: ts.Symbol | undefined): boolean {
  return !!symbol?.declarations?.some((node) => !node.getSourceFile().isDeclarationFile);
}

/** Such as `Promise<Outcome>` or `Message[]`. */
function isInstance(type: ts.Type): type is ts.TypeReference {
  return ((type as ts.ObjectType).objectFlags & ts.ObjectFlags.Reference) !== 0;
}

/** The name of every member that can be reached from those exports, as far as the SDK declares it. */
function outwardNames(): Set<string> {
  const names = new Set<string>();
  const types = new Set<ts.Type>();

  for (const path of OUTWARD) {
    const module = checker.getSymbolAtLocation(program.getSourceFile(path) as ts.SourceFile) as ts.Symbol;
    for (const symbol of checker.getExportsOfModule(module)) types.add(checker.getDeclaredTypeOfSymbol(symbol));
  }
  // The set grows while it is walked.
  for (const type of types) {
    const members = type.getProperties().filter((member) => isOurs(member) && !member.name.startsWith("#"));
    const calls = type.getCallSignatures();
    for (const { name } of members) names.add(name);
    const next = [
      ...(type.isUnionOrIntersection() ? type.types : []),
      ...(isInstance(type) ? checker.getTypeArguments(type) : []),
      ...[...members, ...calls.flatMap((call) => call.parameters)].map((symbol) => checker.getTypeOfSymbol(symbol)),
      ...calls.map((call) => call.getReturnType()),
    ];
    for (const reached of next) types.add(reached);
  }
  return names;
}

test("the served SDK shortens no name that is public, stored or sent", () => {
  const outward = outwardNames();
  expect([...outward]).toEqual(expect.arrayContaining(["isLeader", "probeMs", "firstSent", "stateId", "first_sent"]));
  expect(shortened.filter((name) => outward.has(name))).toEqual([]);
});

test("nor any that the SDK reads from the browser's own objects", () => {
  const foreign = new Set<string>();
  const visit = (node: ts.Node): void => {
    if (ts.isPropertyAccessExpression(node) && !isOurs(checker.getSymbolAtLocation(node))) foreign.add(node.name.text);
    ts.forEachChild(node, visit);
  };
  for (const file of program.getSourceFiles()) if (!file.isDeclarationFile) visit(file);
  expect([...foreign]).toEqual(expect.arrayContaining(["postMessage", "createBidirectionalStream"]));
  expect(shortened.filter((name) => foreign.has(name))).toEqual([]);
});
