({ arm, disarm }) => {
  const MAX_DELAY = 2 ** 32 - 1;

  /** @type {Map<number, {run: () => void, repeat?: number}>} */
  const timers = new Map();
  /** Those that keep a finished script running. @type {Set<number>} */
  const awaited = new Set();
  let lastId = 0;

  /** @type {(run: () => void, delay: unknown, repeats?: boolean) => number} */
  function schedule(run, delay, repeats = false) {
    const ms = Math.min(Math.max(Math.ceil(Number(delay)) || 0, repeats ? 1 : 0), MAX_DELAY);
    timers.set(++lastId, { run, repeat: repeats ? ms : undefined });
    arm(lastId, ms);
    return lastId;
  }

  /** @type {(id: number) => void} */
  function clear(id) {
    awaited.delete(id);
    if (timers.delete(id)) disarm(id);
  }

  const setter = (repeats) => (callback, delay, ...args) => {
    if (typeof callback !== "function") throw new TypeError("a timer's callback must be a function");
    const id = schedule(() => callback(...args), delay, repeats);
    awaited.add(id);
    return id;
  };
  globalThis.setTimeout = setter(false);
  globalThis.setInterval = setter(true);
  globalThis.clearTimeout = globalThis.clearInterval = clear;

  /** @type {(id: number) => void} */
  function fire(id) {
    const { run, repeat } = timers.get(id);
    if (repeat === undefined) clear(id);
    else arm(id, repeat);
    run();
  }

  return { schedule, fire, hasTimers: () => awaited.size > 0 };
};
