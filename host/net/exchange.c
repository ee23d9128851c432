#include <llhttp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/memory.h"
#include "net/inbound.h"
#include "net/socket.h"

#include "net/exchange_ffi.h"

enum { MOST_HEAD_BYTES = 64 * 1024, MOST_HEADERS = 1000, KEPT_HEAD_BYTES = 1024, FRAMING_BYTES = 128 };

struct exchange {
  struct exchange_request request;
  struct socket *socket;
  const struct exchange_limits *limits;
  struct bytes head, body;
  struct inbound held; // until the response, as the handler has the body meanwhile
  size_t line_start;
  double since_ms; // when the wait for this request, or for the rest of it, began
  int header_count, host_count;
  int refusal;
  bool begun, in_body, expects_continue;
  llhttp_t parser;
};

static int refuse(struct exchange *exchange, int status) {
  exchange->refusal = status;
  return -1;
}

static int on_begin(llhttp_t *parser) {
  struct exchange *exchange = parser->data;
  exchange->begun = true;
  exchange->header_count = exchange->host_count = 0;
  exchange->since_ms = clock_coarse_ms();
  exchange->request = (struct exchange_request){0};
  return 0;
}

// Trailers are left out: a proxy in front has checked only the headers.
static int add_to_head(llhttp_t *parser, const char *text, size_t size) {
  struct exchange *exchange = parser->data;
  if (exchange->in_body) return 0;
  if (exchange->head.size + size > MOST_HEAD_BYTES) {
    bool in_target = exchange->line_start == 0;
    return refuse(exchange, in_target ? HTTP_STATUS_URI_TOO_LONG : HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE);
  }
  bytes_append(&exchange->head, text, size);
  return 0;
}

static int on_target_end(llhttp_t *parser) {
  struct exchange *exchange = parser->data;
  const struct bytes *head = &exchange->head;
  const char *query = memchr(head->data, '?', head->size);
  exchange->request.path_size = query ? (int)(query - head->data) : (int)head->size;
  bytes_append(&exchange->head, "\n", 1);
  exchange->line_start = head->size;
  return 0;
}

static bool line_is(const struct exchange *exchange, const char *text) {
  size_t size = exchange->head.size - exchange->line_start;
  return size == strlen(text) && strncasecmp(exchange->head.data + exchange->line_start, text, size) == 0;
}

static int on_name_end(llhttp_t *parser) {
  struct exchange *exchange = parser->data;
  if (++exchange->header_count > MOST_HEADERS) return refuse(exchange, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE);
  // llhttp lets a space through here, and a proxy in front may then have read the header differently.
  if (memchr(exchange->head.data + exchange->line_start, ' ', exchange->head.size - exchange->line_start))
    return refuse(exchange, HTTP_STATUS_BAD_REQUEST);
  exchange->host_count += line_is(exchange, "host");
  exchange->request.has_origin |= line_is(exchange, "origin");
  exchange->request.has_encoding |= line_is(exchange, "content-encoding");
  return add_to_head(parser, ":", 1);
}

static int on_value_end(llhttp_t *parser) {
  struct exchange *exchange = parser->data;
  exchange->expects_continue |= line_is(exchange, "expect:100-continue");
  int status = add_to_head(parser, "\n", 1);
  exchange->line_start = exchange->head.size;
  return status;
}

static int on_head_end(llhttp_t *parser) {
  static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
  struct exchange *exchange = parser->data;
  exchange->in_body = true;
  exchange->request.is_http_1_0 = parser->http_minor == 0;
  exchange->request.method = parser->method;
  exchange->request.keeps_alive = llhttp_should_keep_alive(parser);
  if (parser->http_major != 1) return refuse(exchange, HTTP_STATUS_HTTP_VERSION_NOT_SUPPORTED);
  if (exchange->host_count > 1 || (exchange->host_count == 0 && !exchange->request.is_http_1_0))
    return refuse(exchange, HTTP_STATUS_BAD_REQUEST);
  if (parser->content_length > exchange->limits->body_bytes) return refuse(exchange, HTTP_STATUS_PAYLOAD_TOO_LARGE);
  if (!inbound_fits(parser->content_length, exchange->limits->buffered_bytes))
    return refuse(exchange, HTTP_STATUS_SERVICE_UNAVAILABLE);
  if (exchange->expects_continue && !exchange->request.is_http_1_0)
    socket_write(exchange->socket, go_on, strlen(go_on));
  return 0;
}

static int on_body(llhttp_t *parser, const char *data, size_t size) {
  struct exchange *exchange = parser->data;
  if (exchange->body.size + size > exchange->limits->body_bytes) return refuse(exchange, HTTP_STATUS_PAYLOAD_TOO_LARGE);
  if (!inbound_grow(&exchange->held, size, exchange->limits->buffered_bytes))
    return refuse(exchange, HTTP_STATUS_SERVICE_UNAVAILABLE);
  bytes_append(&exchange->body, data, size);
  return 0;
}

static int on_end(llhttp_t *parser) {
  struct exchange *exchange = parser->data;
  struct exchange_request *request = &exchange->request;
  request->upgrades = parser->upgrade;
  request->head = exchange->head.data;
  request->head_size = (int)exchange->head.size;
  request->body = exchange->body.data;
  request->body_size = exchange->body.size;
  return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {
    .on_message_begin = on_begin,
    .on_url = add_to_head,
    .on_url_complete = on_target_end,
    .on_header_field = add_to_head,
    .on_header_field_complete = on_name_end,
    .on_header_value = add_to_head,
    .on_header_value_complete = on_value_end,
    .on_headers_complete = on_head_end,
    .on_body = on_body,
    .on_message_complete = on_end,
};

static void drop_body(struct exchange *exchange) {
  bytes_free(&exchange->body);
  inbound_release(&exchange->held);
}

static void await_next(struct exchange *exchange) {
  exchange->begun = exchange->in_body = exchange->expects_continue = false;
  exchange->since_ms = clock_coarse_ms();
  exchange->head.size = exchange->line_start = 0;
  if (exchange->head.capacity > KEPT_HEAD_BYTES) bytes_free(&exchange->head);
  if (exchange->body.data) drop_body(exchange);
  llhttp_reset(&exchange->parser);
  socket_set_alarm(exchange->socket, exchange->limits->idle_ms);
}

struct exchange *exchange_new(struct socket *socket, const struct exchange_limits *limits) {
  struct exchange *exchange = memory_new(sizeof *exchange);
  exchange->socket = socket;
  exchange->limits = limits;
  llhttp_init(&exchange->parser, HTTP_REQUEST, &callbacks);
  exchange->parser.data = exchange;
  await_next(exchange);
  return exchange;
}

void exchange_free(struct exchange *exchange) {
  bytes_free(&exchange->head);
  drop_body(exchange);
  free(exchange);
}

struct exchange_request *exchange_request(struct exchange *exchange) {
  return &exchange->request;
}

const char *exchange_method_name(int method) {
  return llhttp_method_name(method);
}

static int give_up(struct exchange *exchange, int status) {
  exchange->request.keeps_alive = false;
  if (!exchange->in_body) exchange->request.method = HTTP_GET;
  return status;
}

int exchange_read(struct exchange *exchange) {
  const struct socket_state *state = socket_state(exchange->socket);
  if (state->input_size > 0) {
    llhttp_errno_t code = llhttp_execute(&exchange->parser, state->input, state->input_size);
    bool is_whole = code == HPE_PAUSED;
    size_t used = is_whole ? (size_t)(llhttp_get_error_pos(&exchange->parser) - state->input) : state->input_size;
    socket_consume(exchange->socket, used);
    if (is_whole) return EXCHANGE_WHOLE;
    if (code != HPE_OK) return give_up(exchange, exchange->refusal ? exchange->refusal : HTTP_STATUS_BAD_REQUEST);
  }
  if (state->ended) return EXCHANGE_OVER;
  const struct exchange_limits *limits = exchange->limits;
  double allowed_ms = exchange->begun ? limits->read_ms + (double)exchange->body.size : limits->idle_ms;
  double left_ms = exchange->since_ms + allowed_ms - clock_coarse_ms();
  if (left_ms <= 0) return exchange->begun ? give_up(exchange, HTTP_STATUS_REQUEST_TIMEOUT) : EXCHANGE_OVER;
  socket_set_alarm(exchange->socket, left_ms);
  return exchange->begun ? EXCHANGE_PARTIAL : EXCHANGE_IDLE;
}

static const char *date_line(void) {
  static _Thread_local time_t written_at;
  static _Thread_local char line[sizeof "date: Thu, 01 Jan 1970 00:00:00 GMT\r\n"];
  time_t now = time(NULL);
  struct tm parts;
  if (now != written_at && strftime(line, sizeof line, "date: %a, %d %b %Y %T GMT\r\n", gmtime_r(&now, &parts)))
    written_at = now;
  return line;
}

// snprintf would take a tenth of the time that a small request spends outside the kernel.
static char *put_number(char *to, size_t number, unsigned base) {
  if (number >= base) to = put_number(to, number / base, base);
  *to = "0123456789abcdef"[number % base];
  return to + 1;
}

// `framing` holds the line that tells where the body ends, up to `end`.
static void write_head(struct exchange *exchange, const char *head, size_t head_size, char *framing, char *end) {
  end = stpcpy(end, date_line());
  if (!exchange->request.keeps_alive) {
    end = stpcpy(end, "connection: close\r\n");
  } else if (exchange->request.is_http_1_0) {
    end = stpcpy(end, "connection: keep-alive\r\n");
  }
  end = stpcpy(end, "\r\n");
  socket_write(exchange->socket, head, head_size);
  socket_write(exchange->socket, framing, end - framing);
}

void exchange_respond(struct exchange *exchange, const char *head, size_t head_size, const char *body, size_t size) {
  char framing[FRAMING_BYTES];
  char *end = stpcpy(put_number(stpcpy(framing, "content-length: "), size, 10), "\r\n");
  write_head(exchange, head, head_size, framing, end);
  if (exchange->request.method != HTTP_HEAD) socket_write(exchange->socket, body, size);
  await_next(exchange);
}

void exchange_respond_bare(struct exchange *exchange, const char *head, size_t head_size) {
  char framing[FRAMING_BYTES];
  write_head(exchange, head, head_size, framing, framing);
  await_next(exchange);
}

// HTTP/1.0 has no chunks: there the body ends with the connection.
void exchange_begin_stream(struct exchange *exchange, const char *head, size_t head_size) {
  char framing[FRAMING_BYTES];
  if (exchange->request.is_http_1_0) exchange->request.keeps_alive = false;
  char *end = stpcpy(framing, exchange->request.is_http_1_0 ? "" : "transfer-encoding: chunked\r\n");
  write_head(exchange, head, head_size, framing, end);
  drop_body(exchange);
}

void exchange_write_chunk(struct exchange *exchange, const char *data, size_t size) {
  if (exchange->request.method != HTTP_HEAD) {
    char line[FRAMING_BYTES];
    bool is_framed = !exchange->request.is_http_1_0;
    if (is_framed) socket_write(exchange->socket, line, stpcpy(put_number(line, size, 16), "\r\n") - line);
    socket_write(exchange->socket, data, size);
    if (is_framed) socket_write(exchange->socket, "\r\n", 2);
  }
  if (size == 0) await_next(exchange);
}
