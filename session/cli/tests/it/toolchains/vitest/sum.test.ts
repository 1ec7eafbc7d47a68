import { expect, test } from "vitest";

test("sums", () => {
  const numbers: number[] = [40, 2];
  expect(numbers.reduce((a, b) => a + b)).toBe(42);
});
