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

// 3. A shell starts two sleepers, one of which leaves its session. Each prints its process id.
const SLEEPERS = "echo $$; sleep 300 & echo $!; setsid sh -c 'echo $$; exec sleep 300' & wait";
const stop = new AbortController();
const started = Promise.withResolvers();
let output = "";
const onProgress = ({ stream, text }) => {
  if (stream === "stderr") started.reject(new Error(text));
  const lines = (output += text).split("\n");
  if (lines.length > 3) started.resolve(lines.slice(0, 3));
};
const command = host.call("exec.run", { argv: ["sh", "-c", SLEEPERS] }, { signal: stop.signal, onProgress });
const pids = await Promise.race([started.promise, command]);

/** Asks the system which of the three exist. @returns {Promise<string>} */
async function alive() {
  const look = 'for pid; do [ -d "/proc/$pid" ] && echo "$pid"; done';
  const { stdout } = await host.call("exec.run", { argv: ["sh", "-c", look, "sh", ...pids] });
  const found = stdout.split("\n").filter(Boolean);
  return `${found.length} of ${pids.length} processes are in /proc`;
}
console.log(`started  a shell and two sleepers, one behind setsid: ${await alive()}`);

// The reply to a cancelled request comes only when all that it started has ended.
stop.abort();
const { kind, data } = await command.catch((error) => error);
console.log(`${kind}  the command was ${data.reason}: ${await alive()}`);
