({ inspect, print }) => {
  /** @type {(value: unknown) => string} */
  const plain = (value) => (typeof value === "string" ? value : inspect(value));

  /** @type {Record<string, (value: any) => string>} */
  const SPECIFIERS = {
    "%s": plain,
    "%d": (value) => inspect(typeof value === "bigint" ? value : Number(value)),
    "%i": (value) => inspect(parseInt(value, 10)),
    "%f": (value) => inspect(parseFloat(value)),
    "%j": (value) => JSON.stringify(value),
    "%o": (value) => inspect(value),
    "%O": (value) => inspect(value),
    "%c": () => "",
  };

  /** @type {(values: unknown[]) => string} */
  function format(values) {
    if (typeof values[0] === "string" && values.length > 1) {
      const fill = (mark) => {
        if (mark === "%%") return "%";
        return values.length > 1 ? SPECIFIERS[mark](values.splice(1, 1)[0]) : mark;
      };
      values[0] = values[0].replace(/%[sdifjoOc%]/g, fill);
    }
    return values.map(plain).join(" ");
  }

  const to = (isError) => (...values) => print(isError, `${format(values)}\n`.toWellFormed());
  const [log, error] = [to(false), to(true)];
  globalThis.console = {
    log,
    info: log,
    debug: log,
    dir: (value) => log(inspect(value)),
    error,
    warn: error,
    assert(holds, ...values) {
      if (!holds) error(values.length ? `Assertion failed: ${format(values)}` : "Assertion failed");
    },
  };
};
