/// <reference path="../../extension.d.ts" />
import { measure } from "./measure.js";

/** @type {(params: {path: string}, context: Context) => Promise<ReturnType<typeof measure>>} */
export async function count({ path }, context) {
  const { text } = await context.call("fs.read", { path });
  return measure(text);
}

/** @type {Handler<{pattern?: string}>} */
export async function survey({ pattern = "**/*.md" }, context) {
  const { paths, truncated } = await context.call("fs.glob", { pattern });
  const files = [];
  for (const path of paths) {
    const { words } = await count({ path }, context);
    files.push({ path, words });
    context.progress({ done: files.length, total: paths.length });
  }
  return { files, truncated };
}
