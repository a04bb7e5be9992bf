/* What an array has done since this process took it on. It touches no member, and never waits. */
#include "array/schedule.h"
#include "array/status.h"
#include "array/timing.h"
#include "base/text.h"

static json_t *member_json(const struct array *array, const struct member *member)
{
    const struct disk_counters *io = &array->counters[member->path];
    const struct block_counters *blocks = &array->blocks[member->path];

    return json_pack("{ss sI sI sI sI sI sI sI s{so so so}}", "name", member->name, "read_bytes",
                     (json_int_t)io->read_bytes, "written_bytes", (json_int_t)io->written_bytes,
                     "errors", (json_int_t)io->errors, "timeouts", (json_int_t)io->timeouts,
                     "damaged_blocks", (json_int_t)blocks->damaged, "repaired_blocks",
                     (json_int_t)blocks->repaired, "rebuilt_blocks", (json_int_t)blocks->rebuilt,
                     "latency", "read", histogram_json(&io->reads), "write",
                     histogram_json(&io->writes), "flush", histogram_json(&io->flushes));
}

static void add_members(const struct array *array, json_t *stats)
{
    static const char *const summed[] = {"read_bytes",     "written_bytes",   "errors",
                                         "damaged_blocks", "repaired_blocks", "rebuilt_blocks"};
    json_t *members = paths_json(array, member_json);

    for (size_t key = 0; key < COUNT_OF(summed); key++) {
        json_int_t sum = 0;

        for (size_t i = 0; i < json_array_size(members); i++)
            sum += json_integer_value(json_object_get(json_array_get(members, i), summed[key]));
        json_object_set_new(stats, summed[key], json_integer(sum));
    }
    json_object_set_new(stats, "members", members);
}

static json_t *clients_json(const struct array *array)
{
    static const char *const names[] = {
        [CLIENT_READ] = "read", [CLIENT_WRITE] = "write", [CLIENT_ZERO] = "zero"};

    if (!array->served)
        return json_null();

    json_t *requests = json_object();

    for (unsigned kind = 0; kind < CLIENT_KINDS; kind++) {
        const struct client_counters *counters = &array->clients[kind];

        json_object_set_new(requests, names[kind],
                            json_pack("{sI sI so}", "bytes", (json_int_t)counters->bytes, "errors",
                                      (json_int_t)counters->errors, "latency",
                                      histogram_json(&counters->latency)));
    }
    return json_pack("{si so}", "connections", (int)array->exports_open, "requests", requests);
}

static json_t *jobs_json(const struct array *array)
{
    json_t *jobs = json_object();

    for (enum job_kind kind = JOB_SYNC; kind <= JOB_REBUILD; kind++) {
        const struct history *history = &array->history[kind];

        json_object_set_new(jobs, job_word(kind),
                            json_pack("{sI sI sI si}", "finished",
                                      (json_int_t)history->results[RESULT_FINISHED], "failed",
                                      (json_int_t)history->results[RESULT_FAILED], "cancelled",
                                      (json_int_t)history->results[RESULT_CANCELLED],
                                      "failures_in_a_row", (int)history->timetable.failures));
    }
    return jobs;
}

static json_t *age_json(const struct array *array, enum job_kind kind)
{
    int64_t last = last_success(array, kind);

    return last > 0 ? json_integer(MAX(loop_wall(array->loop) / SECOND - last, 0)) : json_null();
}

json_t *array_stats(const struct array *array)
{
    json_t *stats =
        json_pack("{so so so so so so}", "name", text_json(array->spec.name), "sync_age_seconds",
                  age_json(array, JOB_SYNC), "scrub_age_seconds", age_json(array, JOB_SCRUB), "job",
                  array_progress(array), "jobs", jobs_json(array), "clients", clients_json(array));

    json_object_set_new(stats, "stage_seconds", array_stage_seconds(array));
    add_members(array, stats);
    return stats;
}
