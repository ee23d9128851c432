// An HTTP and an HTTPS server for the client's specs. Writes their ports to `ports` once both listen.
const fs = require('node:fs');
const zlib = require('node:zlib');

const tries = {};

function answer(request, response, body) {
  const url = new URL(request.url, 'http://origin');
  const { method, headers } = request;
  if (url.pathname === '/never') return;
  if (url.pathname === '/cut')
    return response.writeHead(200, { 'content-length': 9 }).write('a', () => response.destroy());
  const status = Number(url.searchParams.get('status') ?? 302);
  if (url.pathname === '/moved') return response.writeHead(status, { location: url.searchParams.get('to') }).end();
  if (url.pathname === '/circle') return response.writeHead(302, { location: '/circle' }).end();
  if (url.pathname.startsWith('/hook/')) return response.writeHead(404).end(`Cannot ${method} ${request.url}`);
  if (url.pathname === '/flaky') {
    tries[request.url] = (tries[request.url] ?? 0) + 1;
    if (tries[request.url] > 2) return response.end(`try ${tries[request.url]} ${body}`);
    return status ? response.writeHead(status, { 'retry-after': 20 }).end() : response.destroy();
  }
  if (url.pathname === '/who') return response.end(request.socket.getPeerCertificate().subject?.CN ?? 'nobody');
  if (url.pathname === '/folded') return request.socket.end('HTTP/1.0 200 OK\r\nx-a: one\r\n two: 2\r\n\r\n');
  if (url.pathname === '/missing') return response.writeHead(404).end('no such\nthing');
  if (url.pathname === '/zipped')
    return response.writeHead(200, { 'content-encoding': 'gzip' }).end(zlib.gzipSync('z'.repeat(5000)));
  response.writeHead(200, { 'X-Twice': ['a', 'b'], 'Set-Cookie': ['c=1', 'd=2'] });
  response.end(JSON.stringify({ method, url: request.url, headers, body, port: request.socket.remotePort }));
}

async function handle(request, response) {
  const chunks = [];
  for await (const chunk of request) chunks.push(chunk);
  answer(request, response, Buffer.concat(chunks).toString());
}

const listen = (server) => new Promise((done) => server.listen(0, '127.0.0.1', () => done(server.address().port)));
const servers = [require('node:http').createServer(handle)];
if (fs.existsSync('server.pem')) {
  const identity = { key: fs.readFileSync('server.key'), cert: fs.readFileSync('server.pem') };
  const asking = { ca: fs.readFileSync('ca.pem'), requestCert: true, rejectUnauthorized: false };
  servers.push(require('node:https').createServer({ ...identity, ...asking }, handle));
}
Promise.all(servers.map(listen)).then((ports) => fs.writeFileSync('ports', ports.join(' ')));
