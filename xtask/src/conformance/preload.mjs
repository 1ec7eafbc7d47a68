// Loaded before the suite, which cannot send a token. It adds one, and keeps the suite to our server.

import { subscribe } from "node:diagnostics_channel";
import http from "node:http";
import { syncBuiltinESMExports } from "node:module";
import net from "node:net";

const server = new URL(process.env.FIXTURE_URL);
const authorization = `Bearer ${process.env.FIXTURE_TOKEN}`;

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...args) {
  const { host, port, path } = [args[0]].flat()[0];
  if (path || host !== server.hostname || String(port) !== server.port) {
    throw new Error(`the suite may reach only ${server.host}`);
  }
  return connect.apply(this, args);
};

subscribe("undici:request:create", ({ request }) => request.addHeader("authorization", authorization));

const request = http.request;
http.request = (...args) => request(...args).setHeader("authorization", authorization);
syncBuiltinESMExports();
