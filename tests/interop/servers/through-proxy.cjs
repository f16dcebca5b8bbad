// Loaded with `node --require` before square-mcp-server, whose HTTP client ignores HTTPS_PROXY.
// It sends every HTTPS connection through that proxy, so the server cannot reach Square.

const http = require("node:http");
const https = require("node:https");
const tls = require("node:tls");

const proxy = new URL(process.env.HTTPS_PROXY);

https.globalAgent.createConnection = ({ host, port }, done) => {
  http
    .request(proxy, { method: "CONNECT", path: `${host}:${port}` })
    .on("connect", (_response, socket) => done(null, tls.connect({ socket, servername: host })))
    .on("error", done)
    .end();
};
