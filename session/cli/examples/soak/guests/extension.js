export const echo = (params) => params;

export async function read({ text }, context) {
  const file = await context.call("fs.read", { path: "data" });
  return { text: `${file.text} ${text}` };
}

export function hang(_, context) {
  context.progress("hanging");
  return new Promise((resolve) => context.signal.addEventListener("abort", () => resolve({})));
}
