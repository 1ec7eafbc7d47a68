({ schedule }) => {
  const KEY = Symbol();
  /** @type {(signal: AbortSignal, reason: unknown) => void} */
  let abort;

  class AbortSignal {
    #aborted = false;
    #reason;
    #listeners = new Set();
    onabort = null;

    constructor(key) {
      if (key !== KEY) throw new TypeError("get an AbortSignal from an AbortController");
    }

    static {
      abort = (signal, reason = new DOMException("the operation was aborted", "AbortError")) => {
        if (signal.#aborted) return;
        signal.#aborted = true;
        signal.#reason = reason;
        const event = { type: "abort", target: signal };
        for (const listener of [signal.onabort, ...signal.#listeners]) {
          if (listener !== signal.onabort && !signal.#listeners.delete(listener)) continue;
          try {
            if (typeof listener === "function") listener.call(signal, event);
            else listener?.handleEvent(event);
          } catch (error) {
            // It is uncaught, but must not keep the other listeners from running.
            queueMicrotask(() => {
              throw error;
            });
          }
        }
      };
    }

    get aborted() {
      return this.#aborted;
    }

    get reason() {
      return this.#reason;
    }

    throwIfAborted() {
      if (this.#aborted) throw this.#reason;
    }

    /** @type {(type: string, listener: Function | object) => void} */
    addEventListener(type, listener) {
      if (type === "abort") this.#listeners.add(listener);
    }

    /** @type {(type: string, listener: Function | object) => void} */
    removeEventListener(type, listener) {
      if (type === "abort") this.#listeners.delete(listener);
    }

    /** @type {(reason?: unknown) => AbortSignal} */
    static abort(reason) {
      const signal = new AbortSignal(KEY);
      abort(signal, reason);
      return signal;
    }

    /** @type {(ms: number) => AbortSignal} */
    static timeout(ms) {
      if (!(ms >= 0)) throw new TypeError("a timeout is a number of milliseconds, zero or more");
      const signal = new AbortSignal(KEY);
      const reason = new DOMException(`the operation timed out after ${ms} ms`, "TimeoutError");
      schedule(() => abort(signal, reason), ms);
      return signal;
    }

    /** @type {(signals: Iterable<AbortSignal>) => AbortSignal} */
    static any(signals) {
      const signal = new AbortSignal(KEY);
      for (const source of signals) {
        const follow = () => abort(signal, source.reason);
        if (source.aborted) follow();
        else source.addEventListener("abort", follow);
      }
      return signal;
    }
  }

  class AbortController {
    #signal = new AbortSignal(KEY);

    get signal() {
      return this.#signal;
    }

    /** @type {(reason?: unknown) => void} */
    abort(reason) {
      abort(this.#signal, reason);
    }
  }

  Object.assign(globalThis, { AbortController, AbortSignal });
};
