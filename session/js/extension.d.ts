// All that a Tenure extension can use beside the language itself. Compile with `"lib": ["esnext"]`
// and `"types": []`, since there is no DOM and no Node.

/** A tool or a command: the entry module exports one under each name in the manifest. */
type Handler<Params = any, Result = unknown> = (params: Params, context: Context) => Result | Promise<Result>;

/** The one way to the host. It belongs to one request, and is dead once that has ended. */
interface Context {
  /** Aborted when the request ends, as when it is cancelled. */
  readonly signal: AbortSignal;
  /** Calls a method that both the caller's grant and the manifest allow. Rejects with a `HostError`. */
  call<Result = any>(method: string, params?: object, options?: CallOptions): Promise<Result>;
  /** Asks the approver to add a rule to the manifest's, for this request. A no rejects with a `HostError`. */
  requestPermission(rule: string): Promise<void>;
  /** Sends the caller a JSON value of up to 16 KiB, if it listens and keeps up. */
  progress(value: unknown): void;
}

interface CallOptions {
  /** Cancels this call alone. Every call ends with its request anyway. */
  signal?: AbortSignal;
  onProgress?: (value: any) => void;
}

/** Why a call has no result. */
declare class HostError extends Error {
  /** Such as `denied`, `failed` or `revoked`. */
  readonly kind: string;
  /** The JSON-RPC code. */
  readonly code: number;
  /** The details, such as `rule`, `code`, `reason` and `effect_started`. */
  readonly data: Record<string, any>;
}

declare class AbortController {
  readonly signal: AbortSignal;
  abort(reason?: unknown): void;
}

declare class AbortSignal {
  private constructor();
  static abort(reason?: unknown): AbortSignal;
  static any(signals: Iterable<AbortSignal>): AbortSignal;
  static timeout(ms: number): AbortSignal;
  readonly aborted: boolean;
  readonly reason: any;
  onabort: AbortListener | null;
  throwIfAborted(): void;
  addEventListener(type: "abort", listener: AbortListener): void;
  removeEventListener(type: "abort", listener: AbortListener): void;
}

type AbortListener = (event: { type: "abort"; target: AbortSignal }) => void;

declare class DOMException extends Error {
  constructor(message?: string, name?: string);
}

/** Prints to the host's log. */
interface Console {
  log(...values: unknown[]): void;
  info(...values: unknown[]): void;
  debug(...values: unknown[]): void;
  dir(value: unknown): void;
  error(...values: unknown[]): void;
  warn(...values: unknown[]): void;
  assert(holds: unknown, ...values: unknown[]): void;
}

declare const console: Console;
declare const performance: { now(): number };
declare function setTimeout<Args extends unknown[]>(run: (...args: Args) => void, ms?: number, ...args: Args): number;
declare function setInterval<Args extends unknown[]>(run: (...args: Args) => void, ms?: number, ...args: Args): number;
declare function clearTimeout(id: number | undefined): void;
declare function clearInterval(id: number | undefined): void;
declare function queueMicrotask(run: () => void): void;
declare function atob(base64: string): string;
declare function btoa(bytes: string): string;
