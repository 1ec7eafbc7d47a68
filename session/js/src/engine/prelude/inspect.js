// Values as text, for the console and for errors.
({ preludeName, advice }) => {
  const MAX_DEPTH = 4;
  const MAX_ITEMS = 100;
  const WIDTH = 100;

  /** The script's own frames. @type {(error: Error) => string[]} */
  const frames = (error) =>
    String(error.stack ?? "")
      .split("\n")
      .filter((line) => line && !line.includes(`${preludeName}:`) && !line.endsWith("(native)"));

  /** @type {(error: Error) => string} */
  const headline = (error) => (error.message ? `${error.name}: ${error.message}` : `${error.name}`);

  /** @type {(value: unknown) => value is Error} */
  const isError = (value) => value instanceof Error;

  /** @type {(open: string, items: string[], close: string, total: number) => string} */
  function enclose(open, items, close, total) {
    if (total > items.length) items.push(`... ${total - items.length} more`);
    if (items.length === 0) return open + close;
    const line = `${open} ${items.join(", ")} ${close}`;
    if (line.length <= WIDTH && !line.includes("\n")) return line;
    return `${open}\n  ${items.join(",\n").replaceAll("\n", "\n  ")}\n${close}`;
  }

  /** @type {(value: any, parents?: object[]) => string} */
  function inspect(value, parents = []) {
    if (typeof value === "string") return JSON.stringify(value);
    if (typeof value === "bigint") return `${value}n`;
    if (typeof value === "function") return `[Function ${value.name || "(anonymous)"}]`;
    if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
    if (parents.includes(value)) return "[Circular]";
    if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
    if (value instanceof RegExp) return String(value);
    if (isError(value)) return [headline(value), ...frames(value)].join("\n");

    const name = Object.getPrototypeOf(value)?.constructor?.name ?? "Object";
    if (parents.length > MAX_DEPTH) return `[${name}]`;
    const label = name === "Object" || name === "Array" ? "" : `${name} `;
    const show = (item) => inspect(item, [...parents, value]);
    const first = (items, each) => Iterator.from(items).take(MAX_ITEMS).map(each).toArray();

    if (Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value)) {
      return enclose(`${label}[`, first(value, show), "]", value.length);
    }
    if (value instanceof Set) return enclose(`${label}{`, first(value, show), "}", value.size);
    if (value instanceof Map) {
      const pair = ([key, item]) => `${show(key)} => ${show(item)}`;
      return enclose(`${label}{`, first(value, pair), "}", value.size);
    }
    const property = (key) => {
      const { get, value: item } = Object.getOwnPropertyDescriptor(value, key);
      const shown = /^[A-Za-z_$][\w$]*$/.test(key) ? key : JSON.stringify(key);
      return `${shown}: ${get ? "[Getter]" : show(item)}`;
    };
    const keys = Object.keys(value);
    return enclose(`${label}{`, first(keys, property), "}", keys.length);
  }

  /** What ended the script, and where. @type {(thrown: unknown, limit: number) => string[]} */
  function describe(thrown, limit) {
    const parts = isError(thrown) ? [headline(thrown), frames(thrown).join("\n")] : [inspect(thrown), ""];
    if (/^ReferenceError: (could not load module|(require|process|fetch) is not defined)/.test(parts[0])) {
      parts[0] += `; ${advice}`;
    }
    return parts.map((text) => (text.length > limit ? `${text.slice(0, limit)}...` : text).toWellFormed());
  }

  return { inspect, describe };
};
