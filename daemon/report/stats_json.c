/* What an array has done since this process took it on. */
#include "daemon/report/array_json.h"
#include "daemon/report/counters.h"
#include "daemon/text/fields.h"
#include "daemon/text/text.h"
#include "membership/counters.h"
#include "supervisor/status.h"
#include "volume/volume.h"

static json_t *member_json(const struct array_counters *counters, const char *name, unsigned path)
{
    const struct disk_counters *io = &counters->disks[path];
    const struct block_counters *blocks = &counters->blocks[path];

    return json_pack("{ss sI sI sI sI sI sI sI s{so so so}}", "name", name, "read_bytes",
                     (json_int_t)io->read_bytes, "written_bytes", (json_int_t)io->written_bytes,
                     "errors", (json_int_t)io->errors, "timeouts", (json_int_t)io->timeouts,
                     "damaged_blocks", (json_int_t)blocks->damaged, "repaired_blocks",
                     (json_int_t)blocks->repaired, "rebuilt_blocks", (json_int_t)blocks->rebuilt,
                     "latency", "read", histogram_json(&io->reads), "write",
                     histogram_json(&io->writes), "flush", histogram_json(&io->flushes));
}

static void add_members(const struct array *array, const struct array_status *status, json_t *stats)
{
    static const char *const summed[] = {"read_bytes",     "written_bytes",   "errors",
                                         "damaged_blocks", "repaired_blocks", "rebuilt_blocks"};
    json_t *members = json_array();

    FOR_EACH_PATH (array, member)
        disk_gather_counters(member->disk);
    for (unsigned path = 0; path < status->member_count; path++)
        json_array_append_new(members,
                              member_json(array->counters, status->members[path].name, path));
    for (size_t key = 0; key < COUNT_OF(summed); key++) {
        json_int_t sum = 0;

        for (size_t i = 0; i < json_array_size(members); i++)
            sum += integer_at(json_array_get(members, i), summed[key]);
        json_object_set_new(stats, summed[key], json_integer(sum));
    }
    json_object_set_new(stats, "members", members);
}

static json_t *clients_json(const struct volume *volume)
{
    static const char *const names[] = {
        [CLIENT_READ] = "read", [CLIENT_WRITE] = "write", [CLIENT_ZERO] = "zero"};

    if (!volume->served)
        return json_null();

    json_t *requests = json_object();

    for (unsigned kind = 0; kind < CLIENT_KINDS; kind++) {
        const struct client_counters *counters = &volume->array->counters->clients[kind];

        json_object_set_new(requests, names[kind],
                            json_pack("{sI sI so}", "bytes", (json_int_t)counters->bytes, "errors",
                                      (json_int_t)counters->errors, "latency",
                                      histogram_json(&counters->latency)));
    }
    return json_pack("{si sI so}", "connections", (int)volume->connections, "requests_on_shards",
                     (json_int_t)volume->array->counters->on_shards, "requests", requests);
}

static json_t *jobs_json(const struct array_status *status)
{
    json_t *jobs = json_object();

    for (enum job_kind kind = JOB_SYNC; kind <= JOB_RETIRE; kind++) {
        const struct history *history = &status->history[kind];

        json_object_set_new(jobs, job_word(kind),
                            json_pack("{sI sI sI si}", "finished",
                                      (json_int_t)history->results[RESULT_FINISHED], "failed",
                                      (json_int_t)history->results[RESULT_FAILED], "cancelled",
                                      (json_int_t)history->results[RESULT_CANCELLED],
                                      "failures_in_a_row", (int)history->timetable.failures));
    }
    return jobs;
}

static json_t *age_json(const struct array *array, int64_t last)
{
    return last > 0 ? json_integer(MAX(loop_wall(array->loop) / SECOND - last, 0)) : json_null();
}

json_t *stats_json(struct supervisor *supervisor)
{
    const struct array_status *status = supervisor_status(supervisor);
    const struct array *array = supervisor_array(supervisor);
    const _Atomic int64_t *time = array->counters->stage_time;
    json_t *stats = json_pack(
        "{so so so so so so s{sf sf sf}}", "name", text_json(array->spec.name), "sync_age_seconds",
        age_json(array, status->last_sync), "scrub_age_seconds",
        age_json(array, status->last_scrub), "job", progress_json(supervisor), "jobs",
        jobs_json(status), "clients", clients_json(supervisor_volume(supervisor)), "stage_seconds",
        "read", (double)time[TRACK_READ] / SECOND, "compute", (double)time[TRACK_COMPUTE] / SECOND,
        "write", (double)time[TRACK_WRITE] / SECOND);

    add_members(array, status, stats);
    return stats;
}
