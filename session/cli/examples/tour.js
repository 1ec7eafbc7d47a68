// A tour of Tenure. From the top of the repository:
//
//   cargo run -- eval --allow fs.read:Cargo.toml --allow exec.run:sh session/cli/examples/tour.js

// 1. This script has no way to open a file. It can only ask, and a rule allows this one.
const { text } = await host.call("fs.read", { path: "Cargo.toml" });
console.log(`read     Cargo.toml, which begins ${text.split("\n")[0]}`);

// 2. No rule allows that one.
try {
  await host.call("fs.read", { path: ".env" });
} catch (error) {
  console.log(`${error.kind}   .env, which would need --allow ${error.data.rule}`);
}

// 3. A shell locks a file and starts two sleepers, one of which leaves its session. They inherit
// the lock, so it is held for as long as any of the three lives.
const SLEEPERS = "exec 9<Cargo.toml; flock -s 9; sleep 300 & setsid sh -c 'echo up; exec sleep 300' & wait";
const stop = new AbortController();
const started = Promise.withResolvers();
const onProgress = ({ stream, text }) => (stream === "stdout" ? started.resolve() : started.reject(new Error(text)));
const command = host.call("exec.run", { argv: ["sh", "-c", SLEEPERS] }, { signal: stop.signal, onProgress });
await Promise.race([started.promise, command]);

/** Has another command try to take the lock. @returns {Promise<string>} */
async function lock() {
  const { code } = await host.call("exec.run", { argv: ["sh", "-c", "flock -n 9 9<Cargo.toml"] });
  return code === 0 ? "their lock is free, so all three are gone" : "their lock is held";
}
console.log(`started  a shell and two sleepers, one behind setsid: ${await lock()}`);

// The reply to a cancelled request comes only when all that it started has ended.
stop.abort();
const { kind, data } = await command.catch((error) => error);
console.log(`${kind}  the command was ${data.reason}: ${await lock()}`);
