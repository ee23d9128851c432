// The browser's side of http.feed:
//
//   <script src="/slots?client"></script>
//   const feed = eddy.feed('/slots');
//   feed.on('on_slot', (slot) => console.log(slot));
(() => {
  const OPEN_WITHIN_MS = 5000;
  const FIRST_PAUSE_MS = 100;
  const LONGEST_PAUSE_MS = 5000;
  const servedFrom = globalThis.document?.currentScript?.src.replace(/[?#].*/, '');

  const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

  // Each runs until its connection has ended or `link.signal` aborts it.
  const TRANSPORTS = {
    websocket: (link) =>
      new Promise((ended) => {
        const socket = new WebSocket(link.url().replace(/^http/, 'ws'));
        socket.onmessage = ({ data }) => {
          const message = JSON.parse(data);
          if (message.cursor) link.opened(message, socket);
          else link.take(message);
        };
        socket.onclose = ended;
        link.signal.onabort = () => ended(socket.close());
      }),

    sse: (link) =>
      new Promise((ended) => {
        const source = new EventSource(link.url());
        source.addEventListener('cursor', ({ data }) => link.opened(JSON.parse(data)));
        source.onmessage = ({ data }) => link.take(JSON.parse(data));
        source.onerror = link.signal.onabort = () => ended(source.close());
      }),

    async poll(link) {
      for (let wait = false; ; wait = true) {
        const response = await fetch(`${link.url()}&wait=${wait}`, { signal: link.signal });
        const { cursor, missed, frames } = await response.json();
        const [epoch, last] = cursor.split('-');
        link.opened({ cursor: `${epoch}-${last - frames.length}`, missed });
        for (const frame of frames) link.take(frame);
      }
    },
  };

  class Feed {
    // The one in use: "websocket", "sse" or "poll", or null while there is no connection.
    transport = null;
    onframe = null;
    onopen = null;
    onclose = null;
    onmissed = null;

    #url;
    #token;
    #handlers = new Map();
    #epoch = null;
    #last = 0;
    #socket = null;
    #attempt = null;
    #isClosed = false;
    #sent = Promise.resolve();

    constructor(url = servedFrom, { transports = Object.keys(TRANSPORTS), token } = {}) {
      const unknown = transports.find((name) => !Object.hasOwn(TRANSPORTS, name));
      if (unknown) throw new Error(`unknown transport "${unknown}"; there are websocket, sse and poll`);
      this.#url = new URL(url, globalThis.location?.href);
      this.#token = token;
      this.#stayConnected(transports);
    }

    // Calls `handler` with the arguments of each call of the method.
    on(method, handler) {
      this.#handlers.set(method, [...(this.#handlers.get(method) ?? []), handler]);
      return this;
    }

    // Gives the value to the feed's `receive`, after those sent before. The promise fails if it could not be sent.
    send(value) {
      const body = JSON.stringify(value);
      const sending = this.#sent.then(async () => {
        if (this.#socket?.readyState === WebSocket.OPEN) return this.#socket.send(body);
        const headers = this.#token ? { authorization: `Bearer ${this.#token}` } : {};
        const response = await fetch(this.#url, { method: 'POST', headers, body });
        if (!response.ok) throw new Error(`the feed answered ${response.status}`);
      });
      this.#sent = sending.catch(() => {});
      return sending.then(() => {});
    }

    close() {
      this.#isClosed = true;
      this.#attempt?.abort();
    }

    // A page's error must not break the connection.
    #call(handler, ...values) {
      try {
        handler?.(...values);
      } catch (error) {
        reportError(error);
      }
    }

    #followingUrl() {
      const url = new URL(this.#url);
      url.hash = '';
      url.searchParams.set('after', this.#epoch ? `${this.#epoch}-${this.#last}` : 'now');
      if (this.#token) url.searchParams.set('access_token', this.#token);
      return url.href;
    }

    // Tells whether the transport worked at all.
    async #connect(name) {
      const attempt = new AbortController();
      const patience = setTimeout(() => attempt.abort(), OPEN_WITHIN_MS);
      const link = {
        signal: attempt.signal,
        url: () => this.#followingUrl(),
        opened: ({ cursor, missed }, socket) => {
          clearTimeout(patience);
          const [epoch, last] = cursor.split('-');
          const isNew = this.transport === null;
          [this.#epoch, this.#last, this.#socket, this.transport] = [epoch, Number(last), socket, name];
          if (isNew) this.#call(this.onopen, name);
          if (missed) this.#call(this.onmissed);
        },
        take: (frame) => {
          if (attempt.signal.aborted) return;
          this.#last++;
          this.#call(this.onframe, frame);
          for (const handler of this.#handlers.get(frame.method) ?? []) this.#call(handler, ...frame.args);
        },
      };
      this.#attempt = attempt;
      await TRANSPORTS[name](link).catch(() => {});
      clearTimeout(patience);
      const worked = this.transport !== null;
      [this.transport, this.#socket] = [null, null];
      if (worked) this.#call(this.onclose);
      return worked;
    }

    async #stayConnected(transports) {
      for (let failures = 0; !this.#isClosed; failures++) {
        for (const name of transports) {
          if (this.#isClosed || (await this.#connect(name))) {
            failures = 0;
            break;
          }
        }
        // The spread keeps the clients of a restarted server from all coming back at once.
        await sleep(Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2));
      }
    }
  }

  globalThis.eddy = { ...globalThis.eddy, feed: (url, options) => new Feed(url, options) };
})();
