#include "daemon/nbd/perform.h"

#include "supervisor/supervisor.h"

#include <errno.h>

/* Bounds the work of one block status. The client asks again for the rest. */
#define MAX_EXTENT_LOOKUPS 256
#define SLICE_BYTES MIB

_Static_assert(MAX_EXTENT_LOOKUPS <= SMALL_BYTES / EXTENT_BYTES, "the extents fit in `small`");

/* A client's timeout is longer than `patience`, and also runs while a request waits in the socket
 * behind others that take this long. */
int64_t long_request_time(const struct transmission *transmission)
{
    return transmission->patience / 3;
}

/* Whether to try again, after waiting for an array that is being restarted on purpose. */
static bool is_held(const struct transmission *transmission, int result)
{
    if (result != -EIO || !transmission->hold->count)
        return false;
    loop_wait(transmission->loop, &transmission->hold->lifted, NEVER);
    return true;
}

/* The length of the slice that begins at `offset`. All but the last end with a block. */
static uint32_t slice_bytes(const struct transmission *transmission,
                            const struct nbd_request *request, uint64_t offset)
{
    uint64_t step = MAX(SLICE_BYTES, transmission->terms.limits.block_size);

    return (uint32_t)(MIN(round_down(offset + step, step), request->offset + request->length) -
                      offset);
}

static int read_range(const struct transmission *transmission, struct transfer *transfer,
                      uint64_t offset, uint32_t length)
{
    int result = export_read(transmission->export, offset, length, &transfer->payload);

    transfer->body = transfer->payload.data;
    transfer->body_bytes = result ? 0 : length;
    return result;
}

int read_slice(const struct transmission *transmission, struct transfer *transfer)
{
    uint64_t offset = transfer_position(transfer);
    uint32_t length = slice_bytes(transmission, &transfer->request, offset);
    int result;

    transfer_give_payload(transfer, transmission->export);
    do
        result = read_range(transmission, transfer, offset, length);
    while (is_held(transmission, result));
    transfer->rest = result ? 0 : transfer->rest - length;
    return result;
}

void forget_carried(struct transfer *transfer)
{
    free(transfer->carried);
    transfer->carried = NULL;
    transfer->carried_bytes = 0;
}

void make_room_for_write(const struct transmission *transmission, struct transfer *transfer)
{
    const struct nbd_request *request = &transfer->request;
    uint64_t offset = transfer_position(transfer) - transfer->carried_bytes;
    uint32_t length =
        transfer->carried ? slice_bytes(transmission, request, offset) : request->length;

    payload_take(transmission->export, offset, length, &transfer->payload);
    if (transfer->carried)
        memcpy(transfer->payload.data, transfer->carried, transfer->carried_bytes);
    transfer->body = transfer->payload.data + transfer->carried_bytes;
    transfer->body_bytes = length - transfer->carried_bytes;
    transfer->rest -= transfer->body_bytes;
    forget_carried(transfer);
}

/* The write may never be finished, and must then leave each block old or new. */
void write_slice(const struct transmission *transmission, struct transfer *transfer)
{
    struct payload whole = transfer->payload;
    uint64_t end = round_down(transfer_position(transfer), transmission->terms.limits.block_size);
    int *error = &transfer->request.error;

    whole.length = (uint32_t)(MAX(end, whole.offset) - whole.offset);
    if (whole.length && !*error)
        do
            *error = export_write(transmission->export, &whole);
        while (is_held(transmission, *error));
    transfer->carried_bytes = (size_t)(transfer->body - whole.data) - whole.length;
    transfer->carried = memcpy(NEW(uint8_t, transfer->carried_bytes + 1), whole.data + whole.length,
                               transfer->carried_bytes);
    transfer->rest += transfer->body_bytes;
    transfer->body_bytes = 0;
    transfer_give_payload(transfer, transmission->export);
}

static int write_range(const struct transmission *transmission, struct transfer *transfer)
{
    const struct nbd_request *request = &transfer->request;

    if (!transfer->payload.data) {
        payload_take(transmission->export, request->offset, request->length, &transfer->payload);
        memcpy(transfer->payload.data, transfer->small, request->length);
    }
    return export_write(transmission->export, &transfer->payload);
}

/* Steps end on multiples of their size, so that only the range's own ends are parts of blocks. */
static int zero_range(const struct transmission *transmission, const struct nbd_request *request)
{
    uint64_t step = request_payload_bytes(request, &transmission->terms.limits);
    uint64_t end = request->offset + request->length;
    int result = 0;

    if (!step)
        return export_zero(transmission->export, request->offset, request->length);
    for (uint64_t at = request->offset, next; !result && at < end; at = next) {
        struct payload payload;

        next = end - at <= step ? end : round_down(at + step, step);
        payload_take(transmission->export, at, (uint32_t)(next - at), &payload);
        memset(payload.data, 0, payload.length);
        result = export_write(transmission->export, &payload);
        payload_give(transmission->export, &payload);
    }
    return result;
}

static int list_extents(const struct transmission *transmission, struct transfer *transfer)
{
    const struct nbd_request *request = &transfer->request;
    uint64_t done = 0, start = 0;
    size_t last = 0;
    bool was_hole = false;
    int64_t deadline = loop_now(transmission->loop) + long_request_time(transmission);

    for (unsigned i = 0; i < MAX_EXTENT_LOOKUPS && done < request->length; i++) {
        uint64_t run;
        bool hole;
        int result = export_extent(transmission->export, request->offset + done,
                                   request->length - done, &run, &hole);

        if (result)
            return result;
        if (done && hole != was_hole) {
            if (request->flags & NBD_CMD_FLAG_REQ_ONE)
                break;
            last += EXTENT_BYTES;
            start = done;
        }
        done += run;
        was_hole = hole;
        extent_store(transfer->small + last, (uint32_t)(done - start), hole);
        if (loop_now(transmission->loop) >= deadline)
            break;
    }
    transfer->body = transfer->small;
    transfer->body_bytes = last + EXTENT_BYTES;
    return 0;
}

static int perform(const struct transmission *transmission, struct transfer *transfer)
{
    const struct nbd_request *request = &transfer->request;

    switch (request->command) {
    case NBD_CMD_READ:
        return read_range(transmission, transfer, request->offset, request->length);
    case NBD_CMD_WRITE:
        return write_range(transmission, transfer);
    case NBD_CMD_TRIM:
        return export_trim(transmission->export, request->offset, request->length);
    case NBD_CMD_WRITE_ZEROES:
        return zero_range(transmission, request);
    case NBD_CMD_BLOCK_STATUS:
        return list_extents(transmission, transfer);
    default:
        return export_flush(transmission->export);
    }
}

void perform_request(const struct transmission *transmission, struct transfer *transfer)
{
    int *error = &transfer->request.error;

    if (!*error)
        do
            *error = transmission->cut ? -ESHUTDOWN : perform(transmission, transfer);
        while (is_held(transmission, *error));
    if (transfer->request.command == NBD_CMD_WRITE)
        transfer_give_payload(transfer, transmission->export);
}
