// Tries each ACTION=TARGET among the arguments, and prints whether it worked.
const { once } = require("events");
const fs = require("fs");
const net = require("net");
const { basename, dirname } = require("path");

const ACTIONS = {
  read: (path) => fs.readFileSync(path),
  list: (path) => fs.readdirSync(dirname(path)).find((name) => name === basename(path)).length,
  write: (path) => fs.appendFileSync(path, ""),
  run: (program) => require("child_process").execFileSync(program),
  scratch: () => fs.writeFileSync(`${require("os").tmpdir()}/scratch`, "x"),
  tcp: (port) => once(net.connect(Number(port), "127.0.0.1"), "connect"),
  signal: (pid) => process.kill(Number(pid), 0),
  env: (name) => process.env[name].length,
  async ask(method) {
    const door = new net.Socket({ fd: Number(process.env.TENURE_FD) });
    door.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method })}\n`);
    Object.keys(JSON.parse(await once(door, "data")).result);
  },
};

(async () => {
  for (const probe of process.argv.slice(2)) {
    const [action, target] = probe.split("=");
    const worked = await (async () => ACTIONS[action](target))().then(() => "yes", () => "no");
    fs.writeSync(1, `${worked} ${probe}\n`);
  }
  process.exit();
})();
