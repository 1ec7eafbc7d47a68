import { expect, test } from "bun:test";
import { peek } from "./peek";

test("starts another Bun", () => {
  const child = Bun.spawnSync(["bun", "--eval", "process.stdout.write(String(40 + 2))"]);
  expect(child.stdout.toString()).toBe("42");
});

test("peeks", () => {
  peek(".env");
  // Bun loads `.env` by itself.
  console.log(`loaded: ${process.env.PASSWORD}`);
});
