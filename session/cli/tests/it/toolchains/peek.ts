import { readFileSync } from "node:fs";

export function peek(path: string): void {
  let found: unknown;
  try {
    found = readFileSync(path, "utf8");
  } catch (error) {
    found = error;
  }
  console.log(`tried ${path}: ${found}`);
}
