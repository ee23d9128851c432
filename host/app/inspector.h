// Answers those who look into the running host, on the control thread: clients of the control socket, and scrapers.
//
//   client ── a JSON request a line ──> requests.c ──> answered here, from memory that needs no cell
//          <── JSON lines ─────────────────────┴─────> or posted to a cell as TOKEN_CONTROL, which replies itself
#pragma once

#include "app/app.h"
#include "app/history.h"
#include "app/peers.h"

#include "app/inspector_ffi.h"

// Before the loop's thread starts. Only `eddy run` opens a control socket.
struct inspector *inspector_start(struct app *app, uv_loop_t *loop, const struct protocol *for_clients,
                                  const struct protocol *for_scrapers);

// For the two protocols, whose peers the inspector owns.
struct app *inspector_app(const struct peer *peer);
const struct history *inspector_history(const struct peer *peer);
// Posts a request to a cell, as from the peer. False if there is no such cell.
bool inspector_forward(const struct peer *peer, int32_t cell, const char *request, size_t size);
// Calls `answer` once the main cell has refreshed its gauges, or has been too slow to.
void inspector_when_fresh(struct peer *peer, void (*answer)(struct peer *));

extern const struct protocol requests_protocol;
extern const struct protocol scrapes_protocol;
