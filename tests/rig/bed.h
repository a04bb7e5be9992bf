/* One array over simulated members, and the process around it. All but bed_run() wait. */
#pragma once

#include "daemon/report/array_json.h"
#include "tests/rig/disks.h"
#include "tests/rig/engines.h"

#define BED_TIMEOUT (5 * SECOND)
#define BED_MOST_REKEYS 64

struct bed {
    struct sim *sim;
    struct disks *disks;
    struct array_spec spec;
    /* If not NULL, what the key of path `rekeyed` names. `spec` has where that member still is. */
    char *new_path;
    unsigned rekeyed;
    char *past_paths[BED_MOST_REKEYS]; /* that no key names any more */
    unsigned rekeys;

    /* Read by bed_boot(). */
    struct compute_options options; /* chooses real engines, if the sim keeps real time */
    bool with_device;
    unsigned slot_rows, slots, least_slot_columns;
    unsigned shards; /* read by live_boot() */
    struct tuning tuning;

    struct sim_engine cpu, device;
    struct array_env env;
    struct supervisor *array; /* NULL between bed_stop_array() and bed_boot() */
    void *metadata;
    unsigned engines_dropped;
};

/* What a job or a status gave. */
struct reply {
    enum outcome outcome;
    json_t *json;
};

/* Runs `main` as a fiber, on a bed with no members. It must end with the process shut down. */
void bed_run(uint64_t seed, bool real_time, void (*main)(struct bed *bed, void *arg), void *arg);

/* Names the members, which it does not make. A path under /dev is for a block device. */
void bed_shape(struct bed *bed, unsigned k, unsigned m, uint32_t block_size);
void bed_set_path(char **path, const char *folder, const char *role, unsigned index);
/* The name of a column, such as "data3". */
const char *bed_name(const struct bed *bed, unsigned column);
struct medium *bed_medium(const struct bed *bed, unsigned column);
/* How many copies of its label a parity member's metadata device has intact. */
unsigned bed_valid_labels(const struct bed *bed, unsigned column);

/* Gives a key a path at which there is nothing yet, reloads, and returns that path. */
const char *bed_rekey(struct bed *bed, unsigned column);
bool bed_uses_new_path(const struct bed *bed, struct reply status);
/* Each ends that state: `spec` gets the new path, or else the key gets the old one again. */
void bed_keep_new_path(struct bed *bed);
void bed_drop_new_path(struct bed *bed);
/* Does that unless the newest label at a configured path has noted the move, since nothing else
 * leads to the old disk. The old disk's own label cannot. */
void bed_drop_unnoted_path(struct bed *bed);
/* `spec`, as the configuration has it. */
struct array_spec bed_configured(const struct bed *bed);

void bed_boot(struct bed *bed);
/* The first step of bed_shut_down(), which may be taken early. */
void bed_stop_array(struct bed *bed);
void bed_shut_down(struct bed *bed);

/* The caller frees each reply's `json`. */
struct reply bed_finish_job(struct bed *bed, struct job *job);
struct job *bed_start_job(struct bed *bed, const struct job_request *request);
struct reply bed_job(struct bed *bed, const struct job_request *request);
struct reply bed_status(struct bed *bed);

/* The reply on one line, for a message. Good until the next call. */
const char *reply_text(struct reply reply);
/* A field of a member in a status. */
json_t *reply_member(struct reply status, unsigned column, const char *key);
