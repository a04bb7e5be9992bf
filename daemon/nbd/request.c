#include "daemon/nbd/request.h"

#include "runtime/util.h"

#include <errno.h>

/* The protocol asks a server to answer a write of up to this size, whatever its own limit. */
#define MAX_SKIPPED_BYTES (32 * MIB)
/* Written at a time, for a client that wants zeros and no hole. */
#define ZEROS_BYTES MIB

/* The flags that the command may carry besides FUA, or -1 if it is not on offer. */
static int flags_of(unsigned command, const struct terms *terms)
{
    switch (command) {
    case NBD_CMD_READ:
        return terms->structured ? NBD_CMD_FLAG_DF : 0;
    case NBD_CMD_WRITE:
    case NBD_CMD_DISC:
    case NBD_CMD_FLUSH:
    case NBD_CMD_TRIM:
        return 0;
    case NBD_CMD_WRITE_ZEROES:
        return NBD_CMD_FLAG_NO_HOLE | NBD_CMD_FLAG_FAST_ZERO;
    case NBD_CMD_BLOCK_STATUS:
        return terms->allocation ? NBD_CMD_FLAG_REQ_ONE : -1;
    default:
        return -1;
    }
}

static int validate(const struct nbd_request *request, const struct terms *terms)
{
    const struct export_limits *limits = &terms->limits;
    unsigned command = request->command;
    int allowed = flags_of(command, terms);

    if (allowed < 0 || request->flags & ~(allowed | NBD_CMD_FLAG_FUA))
        return -EINVAL;
    if (command == NBD_CMD_FLUSH || command == NBD_CMD_DISC)
        return request->offset || request->length ? -EINVAL : 0;
    if (!request->length)
        return -EINVAL;
    if (request->offset > limits->size || request->length > limits->size - request->offset)
        return command == NBD_CMD_WRITE || command == NBD_CMD_WRITE_ZEROES ? -ENOSPC : -EINVAL;
    if (command == NBD_CMD_READ || command == NBD_CMD_WRITE)
        return request->length > limits->max_payload ? -EINVAL : 0;
    if (request->flags & NBD_CMD_FLAG_FAST_ZERO &&
        (!limits->has_holes || request->flags & NBD_CMD_FLAG_NO_HOLE))
        return -ENOTSUP;
    return 0;
}

uint32_t request_payload_bytes(const struct nbd_request *request,
                               const struct export_limits *limits)
{
    if (request->error)
        return 0;
    if (request->command == NBD_CMD_READ || request->command == NBD_CMD_WRITE)
        return request->length;
    if (request->flags & NBD_CMD_FLAG_NO_HOLE && limits->has_holes)
        return (uint32_t)MIN(request->length, ZEROS_BYTES);
    return 0;
}

const char *request_parse(struct nbd_request *request, const uint8_t *bytes,
                          const struct terms *terms)
{
    if (wire_get(bytes, 4) != NBD_REQUEST_MAGIC)
        return "it sent something that is not a request";
    *request = (struct nbd_request){
        .flags = (uint16_t)wire_get(bytes + 4, 2),
        .command = (uint16_t)wire_get(bytes + 6, 2),
        .cookie = wire_get(bytes + 8, 8),
        .offset = wire_get(bytes + 16, 8),
        .length = (uint32_t)wire_get(bytes + 24, 4),
    };
    request->error = validate(request, terms);
    if (request->command == NBD_CMD_WRITE && request->error && request->length > MAX_SKIPPED_BYTES)
        return "it sent a write of more than 32 MiB";
    return NULL;
}

static uint32_t wire_error(int error)
{
    switch (error) {
    case 0:
        return 0;
    case -EINVAL:
        return NBD_EINVAL;
    case -ENOSPC:
        return NBD_ENOSPC;
    case -ENOTSUP:
        return NBD_ENOTSUP;
    case -ESHUTDOWN:
        return NBD_ESHUTDOWN;
    default:
        return NBD_EIO;
    }
}

static uint8_t *put_simple(uint8_t *at, const struct nbd_request *request)
{
    at = wire_put(at, 4, NBD_SIMPLE_REPLY_MAGIC);
    at = wire_put(at, 4, wire_error(request->error));
    return wire_put(at, 8, request->cookie);
}

static uint8_t *put_only_chunk(uint8_t *at, const struct nbd_request *request,
                               enum nbd_reply_type type, size_t length)
{
    at = wire_put(at, 4, NBD_STRUCTURED_REPLY_MAGIC);
    at = wire_put(at, 2, NBD_REPLY_FLAG_DONE);
    at = wire_put(at, 2, type);
    at = wire_put(at, 8, request->cookie);
    return wire_put(at, 4, length);
}

static uint8_t *put_structured(uint8_t *at, const struct nbd_request *request, size_t body_bytes)
{
    if (request->error) {
        at = put_only_chunk(at, request, NBD_REPLY_TYPE_ERROR, 6);
        at = wire_put(at, 4, wire_error(request->error));
        return wire_put(at, 2, 0); /* the length of a message */
    }
    if (request->command == NBD_CMD_READ) {
        at = put_only_chunk(at, request, NBD_REPLY_TYPE_OFFSET_DATA, 8 + body_bytes);
        return wire_put(at, 8, request->offset);
    }
    at = put_only_chunk(at, request, NBD_REPLY_TYPE_BLOCK_STATUS, 4 + body_bytes);
    return wire_put(at, 4, ALLOCATION_CONTEXT);
}

size_t reply_head(uint8_t *head, const struct nbd_request *request, const struct terms *terms,
                  size_t body_bytes)
{
    bool asks = request->command == NBD_CMD_READ || request->command == NBD_CMD_BLOCK_STATUS;

    if (terms->structured && asks)
        return (size_t)(put_structured(head, request, body_bytes) - head);
    return (size_t)(put_simple(head, request) - head);
}

void extent_store(uint8_t *at, uint32_t length, bool hole)
{
    wire_put(wire_put(at, 4, length), 4, hole ? NBD_STATE_HOLE | NBD_STATE_ZERO : 0);
}
