#include "daemon/metrics.h"

#include "daemon/exposition.h"
#include "daemon/text/fields.h"
#include "runtime/util.h"

#include <stdbool.h>

#define COUNTER(name, help)                                                                        \
    {                                                                                              \
        name, "counter", help                                                                      \
    }
#define GAUGE(name, help)                                                                          \
    {                                                                                              \
        name, "gauge", help                                                                        \
    }
#define HISTOGRAM(name, help)                                                                      \
    {                                                                                              \
        name, "histogram", help                                                                    \
    }

/* A field of a reply. With `by`, it is an object whose keys become the values of that label. */
struct figure {
    const char *key;
    struct metric metric;
    const char *by;
};

static const struct figure daemon_figures[] = {
    {"uptime_seconds", .metric = GAUGE("uptime_seconds", "Time since the daemon started.")},
    {"hook_failures",
     .metric = COUNTER("hook_failures_total", "Events that on_event failed on, or never got.")},
    {0},
};

static const struct figure tcp_figures[] = {
    {"handshakes", .metric = GAUGE("tcp_handshakes", "TCP connections with no export yet.")},
    {"refused", COUNTER("tcp_refused_total", "TCP connections that were refused."), "reason"},
    {"revoked", .metric = COUNTER("tcp_revoked_total", "TCP connections that a reload ended.")},
    {"superseded", .metric = COUNTER("tcp_superseded_total", "Those that a newer writer ended.")},
    {0},
};

static const struct figure engine_figures[] = {
    {"bytes", .metric = COUNTER("engine_processed_bytes_total", "Input that it has processed.")},
    {"checked_bytes",
     .metric = COUNTER("engine_checked_bytes_total", "Of that, what the CPU has recomputed.")},
    {"errors", .metric = COUNTER("engine_errors_total", "Work that failed, hung or was wrong.")},
    {"latency", .metric = HISTOGRAM("engine_latency_seconds", "Time for one piece of work.")},
    {"stage_seconds", COUNTER("engine_stage_seconds_total", "Time in each stage."), "stage"},
    {0},
};

static const struct figure status_figures[] = {
    {"tolerates", .metric = GAUGE("array_tolerated_losses", "Further losses that it survives.")},
    {"parity", .metric = GAUGE("array_parity_members", "The losses that it survives when whole.")},
    {"sync_blocked", .metric = GAUGE("array_sync_blocked", "1 if a sync waits for a decision.")},
    {"exports_off", .metric = GAUGE("array_exports_off", "1 if it should be served, and is not.")},
    {"sync_every", .metric = GAUGE("array_sync_interval_seconds", "Its sync_every.")},
    {"scrub_every", .metric = GAUGE("array_scrub_interval_seconds", "Its scrub_every.")},
    {0},
};

static const struct figure member_status_figures[] = {
    {"size", .metric = GAUGE("member_size_bytes", "Its size.")},
    {"damaged_blocks", .metric = GAUGE("member_unrepaired_blocks", "Known damage that remains.")},
    {"unprotected_bytes",
     .metric = GAUGE("member_unprotected_bytes", "What lies past its parity.")},
    {"released", .metric = GAUGE("member_released", "1 until the next sync, after a release.")},
    {"write_protected",
     .metric = GAUGE("member_write_protected", "1 if it is read-only to other programs.")},
    {"slow", .metric = GAUGE("member_slow", "1 while reads go round it, since it is slow.")},
    {"remote", .metric = GAUGE("member_remote", "1 if an NBD server provides it.")},
    {"mounted", .metric = GAUGE("member_mounted", "1 if it is mounted read-write.")},
    {0},
};

static const struct figure progress_figures[] = {
    {"done_bytes", .metric = GAUGE("job_done_bytes", "What the running job has read.")},
    {"total_bytes", .metric = GAUGE("job_size_bytes", "What the running job is expected to read.")},
    {0},
};

static const struct figure age_figures[] = {
    {"sync_age_seconds", .metric = GAUGE("array_sync_age_seconds", "Time since the last sync.")},
    {"scrub_age_seconds", .metric = GAUGE("array_scrub_age_seconds", "Time since the last scrub.")},
    {0},
};

static const struct figure array_figures[] = {
    {"read_bytes", .metric = COUNTER("array_read_bytes_total", "Read from its members.")},
    {"written_bytes", .metric = COUNTER("array_written_bytes_total", "Written to its members.")},
    {"errors", .metric = COUNTER("array_errors_total", "Its members' errors and timeouts.")},
    {"repaired_blocks", .metric = COUNTER("array_repaired_blocks_total", "Damage mended.")},
    {"stage_seconds", COUNTER("array_stage_seconds_total", "Batches' time in each stage."),
     "stage"},
    {0},
};

static const struct figure member_figures[] = {
    {"read_bytes", .metric = COUNTER("member_read_bytes_total", "Read from it.")},
    {"written_bytes", .metric = COUNTER("member_written_bytes_total", "Written to it.")},
    {"errors", .metric = COUNTER("member_errors_total", "Failed requests, and timeouts.")},
    {"timeouts", .metric = COUNTER("member_timeouts_total", "Times that it passed io_timeout.")},
    {"damaged_blocks", .metric = COUNTER("member_damaged_blocks_total", "Damage found.")},
    {"repaired_blocks", .metric = COUNTER("member_repaired_blocks_total", "Damage mended.")},
    {"rebuilt_blocks", .metric = COUNTER("member_rebuilt_blocks_total", "Restored by rebuilds.")},
    {"latency", HISTOGRAM("member_latency_seconds", "Time for one request."), "operation"},
    {0},
};

static const struct figure volume_figures[] = {
    {"connections", .metric = GAUGE("client_connections", "Connections to the array's exports.")},
    {"requests_on_shards",
     .metric = COUNTER("client_requests_on_shards_total", "Requests that were sent to a shard.")},
    {0},
};

static const struct figure client_figures[] = {
    {"bytes", .metric = COUNTER("client_bytes_total", "Covered by requests that succeeded.")},
    {"errors", .metric = COUNTER("client_errors_total", "Requests that failed.")},
    {"latency", .metric = HISTOGRAM("client_latency_seconds", "Time for one request.")},
    {0},
};

static const struct figure history_figures[] = {
    {"failures_in_a_row",
     .metric = GAUGE("job_consecutive_failures", "Refusals and failures since one last ran well.")},
    {0},
};

static void add_figures(struct exposition *out, const struct figure *figures,
                        const struct metric_label *labels, const json_t *object)
{
    for (const struct figure *figure = figures; figure->key; figure++) {
        json_t *value = json_object_get(object, figure->key), *each;
        struct metric_label by = {figure->by, NULL, labels};

        if (!figure->by)
            exposition_add(out, &figure->metric, labels, value);
        else
            json_object_foreach (value, by.value, each)
                exposition_add(out, &figure->metric, &by, each);
    }
}

static void add_integer(struct exposition *out, const struct metric *metric,
                        const struct metric_label *labels, json_int_t number)
{
    json_t *value = json_integer(number);

    exposition_add(out, metric, labels, value);
    json_decref(value);
}

/* Every state has a series, so that none vanishes when the state changes. */
static void add_state(struct exposition *out, const struct metric *metric,
                      const struct metric_label *labels, const char *const *states,
                      const json_t *object)
{
    for (; *states; states++)
        add_integer(out, metric, &(struct metric_label){"state", *states, labels},
                    text_is(object, "state", *states));
}

static void add_engine(struct exposition *out, const json_t *engine)
{
    static const struct metric up = GAUGE("engine_up", "0 once it has been dropped.");
    struct metric_label id = {"engine", text_at(engine, "id"), NULL};
    struct metric_label kind = {"kind", text_at(engine, "kind"), &id};
    struct metric_label name = {"name", text_at(engine, "name"), &kind};

    add_integer(out, &up, &name, text_is(engine, "state", "ok"));
    add_figures(out, engine_figures, &name, engine);
}

static void add_member_status(struct exposition *out, const struct metric_label *array,
                              const json_t *member)
{
    static const struct metric info = GAUGE("member_info", "Always 1; its role and path.");
    static const struct metric state = GAUGE("member_state", "1 for the state that it is in.");
    static const char *const states[] = {"ok",       "changed", "damaged",    "missing", "foreign",
                                         "stale",    "failed",  "rebuilding", "spare",   "blank",
                                         "replaced", "waiting", "retired",    NULL};
    struct metric_label name = {"member", text_at(member, "name"), array};
    struct metric_label role = {"role", text_at(member, "role"), &name};

    add_integer(out, &info, &(struct metric_label){"path", text_at(member, "path"), &role}, 1);
    add_state(out, &state, &name, states, member);
    add_figures(out, member_status_figures, &name, member);
}

static void add_dates(struct exposition *out, const struct metric_label *name, const json_t *array)
{
    static const struct metric sync =
        GAUGE("array_last_sync_timestamp_seconds", "When the last sync ended; 0 for never.");
    static const struct metric scrub =
        GAUGE("array_last_scrub_timestamp_seconds", "When the last scrub ended; 0 for never.");

    if (!*text_at(array, "uuid"))
        return;
    if (!layout_at(array)->thin)
        add_integer(out, &sync, name, integer_at(array, "last_sync"));
    add_integer(out, &scrub, name, integer_at(array, "last_scrub"));
}

static void add_status(struct exposition *out, const json_t *array)
{
    static const struct metric info = GAUGE("array_info", "Always 1; its layout and UUID.");
    static const struct metric state = GAUGE("array_state", "1 for the state that it is in.");
    static const struct metric lost = GAUGE("array_lost_bytes", "What cannot be restored.");
    static const struct metric paused = GAUGE("job_paused", "1 if the running job is paused.");
    static const char *const states[] = {"new", "unsynced", "healthy", "degraded", "failed", NULL};
    const json_t *job = json_object_get(array, "job"), *each;
    struct metric_label name = {"array", text_at(array, "name"), NULL};
    struct metric_label layout = {"layout", text_at(array, "layout"), &name};
    struct metric_label kind = {"kind", text_at(job, "kind"), &name};
    json_int_t lost_bytes = 0;
    size_t i;

    json_array_foreach (json_object_get(array, "lost"), i, each)
        lost_bytes += integer_at(each, "length");
    add_integer(out, &info, &(struct metric_label){"uuid", text_at(array, "uuid"), &layout}, 1);
    add_state(out, &state, &name, states, array);
    add_integer(out, &lost, &name, lost_bytes);
    add_figures(out, status_figures, &name, array);
    add_dates(out, &name, array);
    add_figures(out, progress_figures, &kind, job);
    if (json_is_object(job))
        add_integer(out, &paused, &kind, text_is(job, "state", "paused"));
    json_array_foreach (json_object_get(array, "members"), i, each)
        add_member_status(out, &name, each);
}

static void add_history(struct exposition *out, const struct metric_label *kind,
                        const json_t *history)
{
    static const struct metric ended = COUNTER("jobs_total", "Jobs that have ended, by how.");
    static const char *const results[] = {"finished", "failed", "cancelled"};

    for (size_t i = 0; i < COUNT_OF(results); i++)
        exposition_add(out, &ended, &(struct metric_label){"result", results[i], kind},
                       json_object_get(history, results[i]));
    add_figures(out, history_figures, kind, history);
}

static void add_counters(struct exposition *out, const struct metric_label *name,
                         const json_t *array)
{
    const json_t *clients = json_object_get(array, "clients");
    const char *key;
    json_t *each;
    size_t i;

    add_figures(out, array_figures, name, array);
    json_object_foreach (json_object_get(array, "jobs"), key, each)
        add_history(out, &(struct metric_label){"kind", key, name}, each);
    json_array_foreach (json_object_get(array, "members"), i, each)
        add_figures(out, member_figures,
                    &(struct metric_label){"member", text_at(each, "name"), name}, each);
    add_figures(out, volume_figures, name, clients);
    json_object_foreach (json_object_get(clients, "requests"), key, each)
        add_figures(out, client_figures, &(struct metric_label){"operation", key, name}, each);
}

static void add_tcp(struct exposition *out, const json_t *tcp)
{
    static const struct metric connections = GAUGE("tcp_connections", "Of a client, to an array.");
    struct metric_label array = {"array", NULL, NULL}, identity = {"identity", NULL, &array};
    json_t *clients, *count;

    add_figures(out, tcp_figures, NULL, tcp);
    json_object_foreach (json_object_get(tcp, "connections"), array.value, clients)
        json_object_foreach (clients, identity.value, count)
            exposition_add(out, &connections, &identity, count);
}

/* With no daemon there are no counters: each run would count only itself. */
json_t *metrics_text(const json_t *status, const json_t *stats)
{
    static const struct metric up = GAUGE("daemon_up", "1 if the daemon gave these figures.");
    struct exposition *out = exposition_new();
    bool daemon = json_is_true(json_object_get(stats, "daemon"));
    const json_t *each;
    size_t i;

    add_integer(out, &up, NULL, daemon);
    add_figures(out, daemon_figures, NULL, daemon ? stats : NULL);
    add_tcp(out, daemon ? json_object_get(stats, "tcp") : NULL);
    json_array_foreach (json_object_get(status, "arrays"), i, each)
        add_status(out, each);
    json_array_foreach (json_object_get(stats, "arrays"), i, each) {
        struct metric_label name = {"array", text_at(each, "name"), NULL};

        add_figures(out, age_figures, &name, each);
        if (daemon)
            add_counters(out, &name, each);
    }
    json_array_foreach (json_object_get(stats, "engines"), i, each)
        add_engine(out, each);
    return exposition_finish(out);
}
