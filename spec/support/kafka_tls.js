// Puts TLS and a SASL PLAIN login in front of each broker of the mock cluster, which has neither, and prints the new
// addresses. Usage: node kafka_tls.js CERTIFICATE KEY PASSWORD
const fs = require('node:fs');
const tls = require('node:tls');
const { eachFrame, front, int16, int32, relay, send, string } = require('./kafka_proxy');

const [SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE] = [17, 18, 36];
const AUTHENTICATION_FAILED = 58;
const [certificate, key, password] = process.argv.slice(2);

function offerLogin(response, request) {
  if (request.readInt16BE() !== API_VERSIONS || response.readInt16BE(4) !== 0) return response;
  const added = [SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0].map(int16);
  return Buffer.concat([response.subarray(0, 6), int32(response.readInt32BE(6) + 2), ...added, response.subarray(10)]);
}

function serve(client, port) {
  const pass = relay(client, port, offerLogin);
  let isLoggedIn = false;
  eachFrame(client, (frame) => {
    const [request, id] = [frame.readInt16BE(), frame.readInt32BE(4)];
    if (request === SASL_HANDSHAKE) return send(client, int32(id), int16(0), int32(1), string('PLAIN'));
    if (request === SASL_AUTHENTICATE) {
      const given = frame.toString('latin1').split('\0').pop();
      isLoggedIn = given === password;
      // It quotes the password, as a careless server might.
      return send(client, int32(id), int16(isLoggedIn ? 0 : AUTHENTICATION_FAILED), string(`no ${given}`), int32(0));
    }
    if (!isLoggedIn && request !== API_VERSIONS) return client.destroy();
    pass(frame);
  });
}

const identity = { cert: fs.readFileSync(certificate), key: fs.readFileSync(key) };
front((port) => tls.createServer(identity, (client) => serve(client, port)));
