// A script's client of the JSON-RPC door.
({ send, beginCall, settleCall, settleEveryCall, reportProgress }) => {
  const { parse, stringify } = JSON;
  const CLOSED = {
    error: { code: -32005, message: "the connection to the host has ended", data: { kind: "closed" } },
  };
  let isClosed = false;

  /** @type {(message: object) => void} */
  const post = (message) => send(`${stringify({ jsonrpc: "2.0", ...message })}\n`);

  /** @type {(method: string, params?: object, options?: object) => Promise<any>} */
  function call(method, params, options) {
    const start = (id) => {
      if (typeof method !== "string") throw new TypeError("host.call needs a method's name");
      if (isClosed) return CLOSED;
      // The id comes first, where the host finds it even in a line that it refuses to read.
      post({ id, method, params: params ?? {} });
    };
    return beginCall(start, (id) => post({ method: "$/cancelRequest", params: { id } }), options);
  }

  /** @type {(line: string) => void} */
  function receive(line) {
    const message = parse(line);
    if (message.method === "$/progress") reportProgress(message.params.id, message.params.value);
    else settleCall(message.id ?? message.error?.data.id, message);
  }

  function hangUp() {
    isClosed = true;
    settleEveryCall(CLOSED);
  }

  globalThis.host = Object.freeze({ call });
  return { receive, hangUp };
};
