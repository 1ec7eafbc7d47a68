// Calls to the host that await their replies.
() => {
  const { AbortSignal } = globalThis;
  const REVOKED = -32800;

  class HostError extends Error {}
  HostError.prototype.name = "HostError";
  globalThis.HostError = HostError;

  /** @typedef {{result?: unknown, error?: {code: number, message: string, data: any}}} Reply */
  /** @type {Map<number, {settle: (reply: Reply) => void, onProgress?: (value: any) => void}>} */
  const calls = new Map();
  /** The call that each error came from. @type {WeakMap<Error, number>} */
  const origins = new WeakMap();
  let lastId = 0;

  /**
   * @param {(id: number) => Reply | undefined} start Sends the call, or says why it cannot.
   * @param {(id: number) => void} cancel
   * @param {{signal?: AbortSignal, onProgress?: (value: any) => void}} [options]
   * @returns {Promise<any>}
   */
  function beginCall(start, cancel, options) {
    // Made now, while the stack still has the caller's line.
    const failure = new HostError();
    return new Promise((resolve, reject) => {
      const { signal, onProgress } = options ?? {};
      if (signal != null && !(signal instanceof AbortSignal)) {
        throw new TypeError("signal must be an AbortSignal, such as controller.signal");
      }
      if (onProgress != null && typeof onProgress !== "function") {
        throw new TypeError("onProgress must be a function");
      }

      const id = ++lastId;
      const onAbort = () => cancel(id);
      const settle = ({ result, error }) => {
        calls.delete(id);
        signal?.removeEventListener("abort", onAbort);
        if (!error) return resolve(result);
        const { code, message, data } = error;
        Object.assign(failure, { message: `${data.kind}: ${message}`, kind: data.kind, code, data });
        if (code === REVOKED && signal?.aborted) failure.cause = signal.reason;
        origins.set(failure, id);
        reject(failure);
      };
      if (signal?.aborted) {
        const data = { kind: "revoked", reason: "cancelled", effect_started: false };
        return settle({ error: { code: REVOKED, message: "the signal was already aborted", data } });
      }
      const refusal = start(id);
      if (refusal) return settle(refusal);
      calls.set(id, { settle, onProgress });
      signal?.addEventListener("abort", onAbort);
    });
  }

  return {
    beginCall,
    settleCall: (id, reply) => calls.get(id)?.settle(reply),
    settleEveryCall: (reply) => calls.forEach(({ settle }) => settle(reply)),
    reportProgress: (id, value) => calls.get(id)?.onProgress?.(value),
    originOf: (error) => origins.get(error),
    hasCalls: () => calls.size > 0,
  };
};
