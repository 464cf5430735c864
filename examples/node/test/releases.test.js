import assert from "node:assert/strict";
import test from "node:test";

import { branchName, settled } from "../src/releases.js";

const DAY = 86_400_000;
const releases = [
  { version: "1.9.0", time: 0 },
  { version: "1.10.0", time: DAY },
  { version: "1.11.0", time: 9 * DAY },
  { version: "2.0.0", time: DAY },
];

test("a release that is too new or out of range is passed over", () => {
  assert.equal(settled(releases, "^1", "7d", 10 * DAY), "1.10.0");
  assert.equal(settled(releases, "^1", "30d", 10 * DAY), null);
});

test("a branch's name is plain", () => {
  assert.equal(branchName("Café Menü", "1.0.0"), "update/cafe-menue-1.0.0");
});
