#include "tests/rig/live_steps.h"

#include "supervisor/supervisor.h"

void step_start(struct bed *bed)
{
    live_boot(bed, MIB);
    json_decref(bed_status(bed).json);
}

void step_job(struct bed *bed, enum job_kind kind)
{
    struct reply report = bed_job(bed, &(struct job_request){.kind = kind});

    require(!json_object_get(report.json, "error"), "a job fails: %s", reply_text(report));
    json_decref(report.json);
    json_decref(bed_status(bed).json);
}

void step_create_striped(struct bed *bed, uint64_t member_bytes)
{
    live_shape_striped(bed, 2, 1, 0, BLOCK, BLOCK);
    for (unsigned c = 0; c < 3; c++)
        disks_add(bed->disks, bed->spec.path[c], false, live_member_bytes(member_bytes));
    step_start(bed);
    step_job(bed, JOB_CREATE);
}

int step_fill_from(struct bed *bed, unsigned index, unsigned first, unsigned blocks, uint8_t byte)
{
    struct export *export = export_open(supervisor_volume(bed->array), index);
    uint8_t *bytes = memset(NEW(uint8_t, blocks * BLOCK), byte, blocks * BLOCK);
    int result = live_write(export, first * BLOCK, blocks * BLOCK, bytes);

    free(bytes);
    export_close(export);
    return result;
}

int step_fill(struct bed *bed, unsigned index, unsigned blocks, uint8_t byte)
{
    return step_fill_from(bed, index, 0, blocks, byte);
}

uint8_t step_first_byte(struct bed *bed, unsigned index, unsigned block)
{
    struct export *export = export_open(supervisor_volume(bed->array), index);
    struct payload payload;

    require(export && !export_read(export, block * BLOCK, BLOCK, &payload),
            "block %u of export %u is lost", block, index);

    uint8_t byte = payload.data[0];

    payload_give(export, &payload);
    export_close(export);
    return byte;
}
