// An extension's side of its link to the host: it runs requests, and gives each a context.
({ send, maxFrameBytes, describe, beginCall, settleCall, reportProgress, originOf }) => {
  const { parse, stringify } = JSON;
  const { AbortController, ArrayBuffer, DOMException, InternalError } = globalThis;
  const MAX_TEXT = 4096;
  const tagOf = (value) => Object.prototype.toString.call(value).slice(8, -1);

  /** The requests in flight. @type {Map<number, {controller: AbortController, calls: Set<number>}>} */
  const requests = new Map();
  /** @type {Record<string, unknown>} */
  let exports;
  /** What was thrown for lack of memory. @type {{thrown: unknown} | undefined} */
  let exhaustion;

  /** Whether it fitted in a frame. @type {(request: number, type: string, json: string) => boolean} */
  const post = (request, type, json) => send(`{"about":[${request},{"${type}":${json}}]}\n`);

  /** Refuses what JSON.stringify would silently drop or change. @type {(value: unknown) => string} */
  const toJson = (value) =>
    stringify(value ?? null, function (key, item) {
      const tag = tagOf(item);
      const isJson =
        tag === "Number" ? Number.isFinite(+item)
        : tag === "Undefined" ? key !== "" && !Array.isArray(this)
        : tag === "String" ? `${item}`.isWellFormed()
        : ["Object", "Array", "Boolean", "Null"].includes(tag);
      if (isJson) return item;
      const what =
        tag === "Number" || tag === "Undefined" ? item
        : tag === "String" ? "text that is cut inside a character; toWellFormed() mends it"
        : `a value of type ${tag}`;
      throw new TypeError(`JSON cannot hold ${what}${key === "" ? "" : ` (at ${stringify(key)})`}`);
    });

  /** QuickJS throws null when it has no memory even for an error. @type {(thrown: unknown) => boolean} */
  function isLackOfMemory(thrown) {
    try {
      if (thrown === null) new ArrayBuffer(1 << 18);
      return thrown instanceof InternalError && thrown.message === "out of memory";
    } catch {
      return thrown === null;
    }
  }

  /** @type {(request: number, signal: AbortSignal, calls: Set<number>, wantsProgress: boolean) => object} */
  function contextOf(request, signal, calls, wantsProgress) {
    const message = `the call is over the limit of ${maxFrameBytes} bytes`;
    const tooLarge = { error: { code: -32003, message, data: { kind: "too_large" } } };
    const ask = (postCall, options) => {
      const start = (call) => (postCall(call) ? void calls.add(call) : tooLarge);
      return beginCall(start, (call) => post(request, "cancel", stringify(call)), options);
    };
    const text = (value, need) => {
      if (typeof value !== "string") throw new TypeError(need);
      return value.toWellFormed();
    };
    return Object.freeze({
      signal,
      call: (method, params, options) =>
        ask((call) => {
          method = text(method, "context.call needs a method's name");
          const head = stringify({ call, method, wants_progress: options?.onProgress != null });
          return post(request, "call", `${head.slice(0, -1)},"params":${toJson(params ?? {})}}`);
        }, options),
      requestPermission: (rule) =>
        ask((call) => post(request, "permit", stringify({ call, rule: text(rule, "context.requestPermission needs a rule") }))),
      progress(value) {
        const json = toJson(value);
        if (wantsProgress) post(request, "progress", json);
      },
    });
  }

  /** @type {(message: {request: number, name: string, params: unknown, wants_progress: boolean}) => Promise<void>} */
  async function serve({ request, name, params, wants_progress }) {
    const [controller, calls] = [new AbortController(), new Set()];
    requests.set(request, { controller, calls });
    const fail = (code, message, trace = "", call = undefined) => post(request, "threw", stringify({ code, message, trace, call }));
    const handler = exports[name];
    if (typeof handler !== "function") {
      return fail("missing_export", `its entry module exports no function named ${stringify(name)}`);
    }
    let hasReturned = false;
    try {
      // The event loop starts a new turn in between.
      await null;
      const result = await handler(params, contextOf(request, controller.signal, calls, wants_progress));
      hasReturned = true;
      if (!post(request, "done", toJson(result))) post(request, "too_large", "null");
    } catch (thrown) {
      if (isLackOfMemory(thrown)) return void (exhaustion = { thrown });
      const [what, trace] = show(thrown);
      if (hasReturned) fail("not_json", `its result is not JSON: ${what}`);
      else fail(codeOf(thrown), what, trace, originOf(thrown));
    }
  }

  /** @type {(thrown: any) => string} */
  function codeOf(thrown) {
    try {
      const { code } = thrown;
      if (typeof code === "string" && /^\w{1,64}$/.test(code)) return code;
    } catch {
      // It is null, or its getter throws.
    }
    return "threw";
  }

  /** @type {(thrown: unknown) => string[]} */
  function show(thrown) {
    try {
      return describe(thrown, MAX_TEXT);
    } catch {
      return ["a value that cannot be shown", ""];
    }
  }

  /** @type {(message: {request: number, reason: string}) => void} */
  function end({ request, reason }) {
    const { controller, calls } = requests.get(request);
    requests.delete(request);
    const message = `the request has ended (${reason})`;
    controller.abort(new DOMException(message, "AbortError"));
    for (const call of calls) settleCall(call, { error: { code: -32800, message, data: { kind: "revoked", reason } } });
  }

  /** @type {(line: string) => void} */
  function receive(line) {
    const message = parse(line);
    switch (message.type) {
      case "serve":
        return void serve(message);
      case "end":
        return end(message);
      case "progress":
        return reportProgress(message.call, message.value);
      case "reply":
        requests.get(message.request)?.calls.delete(message.call);
        return settleCall(message.call, message);
    }
  }

  /** @type {(isError: boolean, text: string) => void} */
  function print(isError, text) {
    const shown = text.length > MAX_TEXT ? `${text.slice(0, MAX_TEXT).toWellFormed()}...` : text;
    send(`{"print":${stringify(shown)}}\n`);
  }

  /** Not a crash, or cancelling one request could end all the others. @type {(reason: unknown) => void} */
  function noteRejection(reason) {
    if (isLackOfMemory(reason)) throw reason;
    if (originOf(reason) !== undefined && reason.kind === "revoked") return;
    print(true, `unhandled rejection: ${show(reason).join("\n")}`);
  }

  return {
    adopt: (namespace) => void (exports = namespace),
    receive,
    print,
    noteRejection,
    ensureMemory() {
      if (exhaustion) throw exhaustion.thrown;
    },
    hasRequests: () => requests.size > 0,
  };
};
