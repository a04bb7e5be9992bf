#include "tests/rig/trial.h"

#include "runtime/util.h"
#include "tests/rig/reference.h"

size_t trial_bytes(const struct trial *trial)
{
    return (size_t)trial->rows * trial->block_size;
}

/* The first is the longest. The others end anywhere, and one of a wide array is empty. */
static void make_members(struct bed *bed, struct trial *trial)
{
    size_t bytes = trial_bytes(trial);

    bed_shape(bed, trial->k, trial->m, trial->block_size);
    if (trial->meta_files)
        bed_set_path(&bed->spec.meta[0], "/srv", "meta", 0);
    if (trial->meta_files > 1)
        bed_set_path(&bed->spec.meta_copy[0], "/srv", "meta_copy", 0);
    for (unsigned c = 0; c < trial->k + trial->m; c++)
        trial->columns[c] = NEW(uint8_t, bytes);
    for (unsigned d = 0; d < trial->k; d++) {
        trial->sizes[d] = trial->most_empty
                              ? (d < 3) * bytes
                              : (d != 7) * (bytes - (d ? sim_below(bed->sim, bytes / 2) : 1));
        sim_fill(bed->sim, trial->columns[d], trial->sizes[d]);
        medium_edit(disks_add(bed->disks, bed->spec.path[d], true, 0), trial->columns[d], 0,
                    trial->sizes[d]);
        for (unsigned r = 0; r < trial->m; r++)
            reference_add(trial->columns[trial->k + r], r, d, trial->columns[d], trial->sizes[d]);
    }
}

void trial_job(struct bed *bed, enum job_kind kind)
{
    struct reply reply = bed_job(bed, &(struct job_request){.kind = kind});

    require(reply.outcome == OUTCOME_OK, "a job went wrong: %s", reply_text(reply));
    require(!json_integer_value(json_object_get(reply.json, "damaged_blocks")) ||
                kind == JOB_REBUILD,
            "sound members were called damaged: %s", reply_text(reply));
    json_decref(reply.json);
}

void trial_check(struct bed *bed, const struct trial *trial)
{
    struct reply status = bed_status(bed);
    uint8_t *found = NEW(uint8_t, trial_bytes(trial));

    require(status.outcome == OUTCOME_OK, "not healthy: %s", reply_text(status));
    for (unsigned c = 0; c < trial->k + trial->m; c++) {
        const struct medium *medium = bed_medium(bed, c);
        uint64_t offset = json_integer_value(reply_member(status, c, "data_offset"));

        require(medium, "%s is absent", bed_name(bed, c));
        require(c >= trial->k || medium->current.size == trial->sizes[c], "%s has the wrong size",
                bed_name(bed, c));
        medium_read(medium, found, offset, trial_bytes(trial));
        require(memcmp(found, trial->columns[c], trial_bytes(trial)) == 0, "%s has wrong bytes",
                bed_name(bed, c));
    }
    free(found);
    json_decref(status.json);
}

void trial_begin(struct bed *bed, struct trial *trial)
{
    make_members(bed, trial);
    if (trial->real)
        bed->options = *trial->real;
    bed_boot(bed);

    struct reply reply = bed_job(bed, &(struct job_request){.kind = JOB_CREATE});

    require(reply.outcome == OUTCOME_OK, "create failed: %s", reply_text(reply));
    json_decref(reply.json);
}

void trial_end(struct bed *bed, struct trial *trial)
{
    bed_shut_down(bed);
    for (unsigned c = 0; c < trial->k + trial->m; c++)
        free(trial->columns[c]);
}

void trial_edit(struct bed *bed, struct trial *trial, unsigned column, unsigned row)
{
    size_t at = (size_t)row * trial->block_size;
    uint8_t change[SECTOR_BYTES];

    sim_fill(bed->sim, change, sizeof change);
    for (size_t i = 0; i < sizeof change; i++)
        trial->columns[column][at + i] ^= change[i];
    for (unsigned r = 0; r < trial->m; r++)
        reference_add(trial->columns[trial->k + r] + at, r, column, change, sizeof change);
    medium_edit(bed_medium(bed, column), trial->columns[column] + at, at, sizeof change);
}
