#include "codec/piece.h"

#include <sys/random.h>

#define DRIVER_FAILED "it failed: its driver gave an error"

/* A card's memory is reserved now, or its first calls would seem slow to "auto". */
cl_int piece_init(struct piece *piece, struct device *device)
{
    cl_int status = device_pin(device, &piece->host, PIECE_HOST_BYTES);

    if (status || device->info.kind != ENGINE_GPU || device->info.unified)
        return status;
    status = lane_reserve(&piece->lanes[0], device, PIECE_BYTES);
    return status ?: lane_reserve(&piece->lanes[1], device, PIECE_HOST_BYTES);
}

void piece_free(struct piece *piece, struct device *device)
{
    for (size_t i = 0; i < CHECK_PARTS; i++)
        lane_free(&piece->lanes[i], device);
    device_unpin(device, &piece->host);
}

const char *piece_start(struct piece *piece, struct device *device)
{
    cl_int status = lane_start(&piece->lanes[0], device, &device->general, &piece->work);

    piece->state = PIECE_RUNNING;
    device_flush(device);
    return status ? DRIVER_FAILED : NULL;
}

static const char *start_audit(struct piece *piece, struct device *device)
{
    cl_int status = CL_SUCCESS;

    piece->state = PIECE_IN_AUDIT;
    check_plan(&piece->audit, &piece->work, CHECK_AUDIT, 0);
    for (unsigned p = 0; p < piece->audit.count && !status; p++)
        status =
            lane_start(&piece->lanes[p], device, &device->general, &piece->audit.parts[p].work);
    device_flush(device);
    return status ? DRIVER_FAILED : NULL;
}

const char *piece_advance(struct piece *piece, struct device *device)
{
    if (piece->state != PIECE_RUNNING && piece->state != PIECE_IN_AUDIT)
        return NULL;
    for (struct lane *lane = piece->lanes; lane < piece->lanes + CHECK_PARTS; lane++) {
        if (!lane->work)
            continue;

        cl_int status = lane_poll(lane);

        if (status)
            return status == LANE_BUSY ? NULL : DRIVER_FAILED;
        lane_end(lane, device, CL_SUCCESS);
    }
    if (piece->state == PIECE_RUNNING)
        return start_audit(piece, device);
    piece->state = PIECE_AUDITED;
    return check_finish(&piece->audit) ? NULL : MISCALCULATED_IN_AUDIT;
}

void piece_discard(struct piece *piece, struct device *device)
{
    for (size_t i = 0; i < CHECK_PARTS; i++)
        if (piece->lanes[i].work)
            lane_end(&piece->lanes[i], device, CL_INVALID_OPERATION);
    if (piece->state == PIECE_IN_AUDIT)
        check_finish(&piece->audit);
    piece->state = PIECE_IDLE;
}

/* Of each column, in whole blocks. */
static size_t most_bytes(const struct work *work, bool direct)
{
    size_t on_host = direct ? work->outputs : work_columns(work);
    size_t most = PIECE_BYTES / work_columns(work);

    return round_down(on_host ? MIN(most, PIECE_HOST_BYTES / on_host) : most, work->block_size);
}

/* A device takes whole blocks, and must not read past the end of a caller's column. So a last part
 * of a block is copied, even from a direct call. What fills out that block is never delivered. */
void piece_load(struct piece *piece, struct call *call)
{
    struct work *work = &piece->work;
    size_t left = call->bytes - call->loaded, block_size = call->work.block_size;
    bool direct = call->direct && left >= block_size;

    piece->call = call;
    piece->offset = call->loaded;
    piece->bytes =
        MIN(direct ? round_down(left, block_size) : left, most_bytes(&call->work, direct));
    call->loaded += piece->bytes;

    work_copy(work, &call->work);
    work->rows = divide_up(piece->bytes, block_size);
    work->sums = piece->sums;

    uint8_t *room = piece->host.memory;

    for (unsigned i = 0; i < work->inputs; i++) {
        work->input[i] += piece->offset;
        if (!direct) {
            work->input[i] = memcpy(room, work->input[i], piece->bytes);
            room += work_column_bytes(work);
        }
    }
    for (unsigned o = 0; o < work->outputs; o++)
        work->output[o] = room + o * work_column_bytes(work);
}

bool piece_deliver(struct piece *piece, bool all)
{
    const struct work *work = &piece->work, *wanted = &piece->call->work;
    uint64_t random;

    assert(piece->state == PIECE_AUDITED);
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        abort();
    if (!check_here(work, all, random))
        return false;
    for (unsigned o = 0; o < work->outputs; o++)
        memcpy(wanted->output[o] + piece->offset, work->output[o], piece->bytes);
    if (wanted->sums)
        memcpy(wanted->sums + piece->offset / work->block_size, work->sums,
               work->rows * sizeof *work->sums);
    piece->state = PIECE_IDLE;
    return true;
}
