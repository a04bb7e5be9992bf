/* Requests and replies of the transmission phase, to and from bytes. Pure; any thread. */
#pragma once

#include "daemon/nbd/wire.h"
#include "volume/export.h"

#define REQUEST_BYTES 28
#define MAX_REPLY_HEAD_BYTES 28
#define EXTENT_BYTES 8

/* What a handshake settled. */
struct terms {
    struct export_limits limits;
    bool structured; /* replies */
    bool allocation; /* the client may ask for base:allocation */
};

struct nbd_request {
    uint64_t cookie, offset;
    uint32_t length;
    uint16_t command, flags;
    int error; /* 0 or -errno. If the parser leaves it 0, the export can take the request. */
};

/* A write's `length` bytes follow it, even if it has an error. Returns NULL, or why the connection
 * cannot go on. */
const char *request_parse(struct nbd_request *request, const uint8_t *bytes,
                          const struct terms *terms);

/* The length of the largest payload that the request will hold; 0 if it needs none. */
uint32_t request_payload_bytes(const struct nbd_request *request,
                               const struct export_limits *limits);

/* Stores what comes before a reply's body, and returns its length. The body is a read's data or a
 * block status's extents; after an error there is none. */
size_t reply_head(uint8_t *head, const struct nbd_request *request, const struct terms *terms,
                  size_t body_bytes);
void extent_store(uint8_t *at, uint32_t length, bool hole);
