// The client of the JSON-RPC door.
({ send }) => {
  const { parse, stringify } = JSON;
  const { AbortSignal } = globalThis;
  const REVOKED = -32800;
  const CLOSED = {
    code: -32005,
    message: "the connection to the host has ended",
    data: { kind: "closed" },
  };

  class HostError extends Error {}
  HostError.prototype.name = "HostError";

  /** @typedef {{result?: unknown, error?: {code: number, message: string, data: any}}} Reply */
  /** @type {Map<number, {settle: (reply: Reply) => void, onProgress?: (value: any) => void}>} */
  const calls = new Map();
  let lastId = 0;
  let isClosed = false;

  /** @type {(message: object) => void} */
  const post = (message) => send(`${stringify({ jsonrpc: "2.0", ...message })}\n`);

  /**
   * @param {string} method
   * @param {object} [params]
   * @param {{signal?: AbortSignal, onProgress?: (value: any) => void}} [options]
   * @returns {Promise<any>}
   */
  function call(method, params, options) {
    // Made now, while the stack still has the caller's line.
    const failure = new HostError();
    return new Promise((resolve, reject) => {
      const { signal, onProgress } = options ?? {};
      if (typeof method !== "string") throw new TypeError("host.call needs a method's name");
      if (signal != null && !(signal instanceof AbortSignal)) {
        throw new TypeError("signal must be an AbortSignal, such as controller.signal");
      }
      if (onProgress != null && typeof onProgress !== "function") {
        throw new TypeError("onProgress must be a function");
      }

      const id = ++lastId;
      const cancel = () => post({ method: "$/cancelRequest", params: { id } });
      const settle = ({ result, error }) => {
        calls.delete(id);
        signal?.removeEventListener("abort", cancel);
        if (!error) return resolve(result);
        const { code, message, data } = error;
        Object.assign(failure, { message: `${data.kind}: ${message}`, kind: data.kind, code, data });
        if (code === REVOKED && signal?.aborted) failure.cause = signal.reason;
        reject(failure);
      };
      if (isClosed) return settle({ error: CLOSED });
      if (signal?.aborted) {
        const data = { kind: "revoked", reason: "cancelled", effect_started: false };
        return settle({ error: { code: REVOKED, message: "the signal was already aborted", data } });
      }
      // The id comes first, where the host finds it even in a line that it refuses to read.
      post({ id, method, params: params ?? {} });
      calls.set(id, { settle, onProgress });
      signal?.addEventListener("abort", cancel);
    });
  }

  /** @type {(line: string) => void} */
  function receive(line) {
    const message = parse(line);
    if (message.method === "$/progress") {
      calls.get(message.params.id)?.onProgress?.(message.params.value);
    } else {
      calls.get(message.id ?? message.error?.data.id)?.settle(message);
    }
  }

  function hangUp() {
    isClosed = true;
    for (const { settle } of calls.values()) settle({ error: CLOSED });
  }

  Object.assign(globalThis, { host: Object.freeze({ call }), HostError });
  return { receive, hangUp, hasCalls: () => calls.size > 0 };
};
