#include "cli/print.h"

#include "cli/format.h"
#include "cli/print_engines.h"

static void print_warning(const json_t *text)
{
    print_line("  warning: ", json_string_value(text) ?: "");
}

static void print_lost(const json_t *range)
{
    printf("  lost: %s, %lld bytes at offset %lld\n", text_at(range, "member"),
           integer_at(range, "length"), integer_at(range, "offset"));
}

static void print_geometry(const json_t *array)
{
    printf("%s, %lld data + %lld parity, blocks of %s", text_at(array, "layout"),
           integer_at(array, "data"), integer_at(array, "parity"), bytes_at(array, "block_size"));
    if (integer_at(array, "chunk_size"))
        printf(", chunks of %s", bytes_at(array, "chunk_size"));
    if (integer_at(array, "size"))
        printf(", a volume of %s", bytes_at(array, "size"));
    putchar('\n');
}

static void print_export(const json_t *name)
{
    print_line("  export ", json_string_value(name) ?: "");
}

static void print_progress(const char *kind, const json_t *job)
{
    double total = number_at(job, "total_bytes");

    printf("%s %s", kind, text_at(job, "state"));
    if (total > 0)
        printf(", %d%% of %s", (int)(100 * number_at(job, "done_bytes") / total),
               format_bytes(total).text);
    putchar('\n');
}

static void print_configured_array(const json_t *array)
{
    const char *key;
    const json_t *path;

    printf("%s: ", text_at(array, "name"));
    print_geometry(array);
    json_object_foreach (json_object_get(array, "paths"), key, path) {
        printf("  %-9s", key);
        print_line(" ", json_string_value(path) ?: "");
    }
}

static void print_member(const json_t *member)
{
    printf("  %-9s %-10s %10s  ", text_at(member, "name"), text_at(member, "state"),
           bytes_at(member, "size"));
    print_line("", text_at(member, "path"));
    print_line("            meta file: ", text_at(member, "meta"));
    print_line("            ", text_at(member, "detail"));
}

static void print_dates(const json_t *array)
{
    fputs("  ", stdout);
    if (strcmp(text_at(array, "layout"), "striped") != 0)
        printf("last sync %s, ", format_date(json_object_get(array, "last_sync")).text);
    printf("last scrub %s\n", format_date(json_object_get(array, "last_scrub")).text);
}

static void print_status(const json_t *array)
{
    const json_t *job = json_object_get(array, "job");
    const char *state = text_at(array, "state");
    long long tolerates = integer_at(array, "tolerates");

    printf("%s: %s", text_at(array, "name"), state);
    if (!strcmp(state, "healthy") || !strcmp(state, "degraded"))
        printf(", survives %lld more loss%s", tolerates, tolerates == 1 ? "" : "es");
    fputs("\n  ", stdout);
    print_geometry(array);
    print_line("  uuid ", text_at(array, "uuid"));
    if (*text_at(array, "uuid"))
        print_dates(array);
    print_each(array, "exports", print_export);
    print_each(array, "members", print_member);
    print_each(array, "lost", print_lost);
    if (json_is_object(job)) {
        fputs("  job: ", stdout);
        print_progress(text_at(job, "kind"), job);
    }
    print_line("  error: ", text_at(array, "error"));
    if (strcmp(text_at(array, "advice"), text_at(array, "error")) != 0)
        print_line("  next: ", text_at(array, "advice"));
}

static void print_differences(const json_t *member)
{
    static const char *const kinds[][2] = {
        {"changed_blocks", "changed"},
        {"damaged_blocks", "damaged"},
        {"unknown_blocks", "changed or damaged"},
        {"repaired_blocks", "restored"},
    };

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        long long count = integer_at(member, kinds[i][0]);

        if (count)
            printf("  %s: %lld block%s %s\n", text_at(member, "name"), count, count == 1 ? "" : "s",
                   kinds[i][1]);
    }
}

static void print_job(const struct command *command, const json_t *report)
{
    bool failed = json_object_get(report, "error");

    if (json_object_get(report, "done_bytes")) {
        printf("%s: ", text_at(report, "array"));
        print_progress(command->name, report);
        return;
    }
    if (command->job.dry_run && !failed)
        printf("%s: a dry run, which has changed nothing\n", text_at(report, "array"));
    else if (!failed && !integer_at(report, "read_bytes"))
        printf("%s: %s finished\n", text_at(report, "array"), command->name);
    else if (!failed)
        printf("%s: %s finished in %.2f s; read %s, wrote %s\n", text_at(report, "array"),
               command->name, number_at(report, "seconds"), bytes_at(report, "read_bytes"),
               bytes_at(report, "written_bytes"));
    if (integer_at(report, "resumed_bytes"))
        printf("  went on from a checkpoint at %s\n", bytes_at(report, "resumed_bytes"));
    print_each(report, "actions", print_note);
    print_each(report, "members", print_differences);
    if (!failed && integer_at(report, "unsynced_bytes"))
        printf("  not yet synced: %s\n", bytes_at(report, "unsynced_bytes"));
    print_each(report, "lost", print_lost);
    print_each(report, "warnings", print_warning);
    if (!failed)
        print_line("  next: ", text_at(report, "advice"));
}

static void print_control(const json_t *reply)
{
    const json_t *job = json_object_get(reply, "job");

    printf("%s: ", text_at(reply, "array"));
    if (json_is_object(job))
        print_progress(text_at(job, "kind"), job);
    else
        puts("the job has ended");
}

static void print_engine_stats(const json_t *engine)
{
    printf("engine %s (%s): %s, processed %s\n", text_at(engine, "name"), text_at(engine, "kind"),
           text_at(engine, "state"), bytes_at(engine, "bytes"));
    print_line("  ", text_at(engine, "cause"));
}

static void print_member_stats(const json_t *member)
{
    printf("  %-9s read %10s, wrote %10s, %lld errors\n", text_at(member, "name"),
           bytes_at(member, "read_bytes"), bytes_at(member, "written_bytes"),
           integer_at(member, "errors"));
}

static void print_array_stats(const json_t *array)
{
    printf("array %s: read %s, wrote %s\n", text_at(array, "name"), bytes_at(array, "read_bytes"),
           bytes_at(array, "written_bytes"));
    print_each(array, "members", print_member_stats);
}

static void print_stats(const json_t *stats)
{
    if (!json_is_true(json_object_get(stats, "daemon"))) {
        puts("No daemon is running, so nothing has been counted.");
        return;
    }
    printf("up %.0f s\n", number_at(stats, "uptime_seconds"));
    print_each(stats, "engines", print_engine_stats);
    print_each(stats, "arrays", print_array_stats);
}

static void print_label(const json_t *label)
{
    printf("; label at offset %lld: %s\n", integer_at(label, "offset"),
           json_is_true(json_object_get(label, "valid")) ? "valid" : "not valid");
}

/* All but the section is a comment, so that the output can be appended to a configuration file. */
static void print_labels(const json_t *member)
{
    char *lines = must(strdup(text_at(member, "config")));

    if (*text_at(member, "error")) {
        print_line("; ", text_at(member, "error"));
    } else {
        print_line("; ", text_at(member, "path"));
        printf("; %s of array %s, generation %lld, blocks from offset %lld\n; ",
               text_at(member, "member"), text_at(member, "uuid"), integer_at(member, "generation"),
               integer_at(member, "data_offset"));
        print_geometry(member);
        print_each(member, "labels", print_label);
    }
    for (char *rest = lines; rest;)
        print_line("", strsep(&rest, "\n"));
    free(lines);
}

void print_reply(const struct command *command, const json_t *reply)
{
    bool partial =
        command->verb == VERB_JOB || (command->verb == VERB_EXAMINE && command->path_count > 1);

    if (json_object_get(reply, "error") && !partial)
        return;
    switch (command->verb) {
    case VERB_CHECK_CONFIG:
        print_each(reply, "arrays", print_configured_array);
        print_line("No mistake in ", text_at(reply, "file"));
        break;
    case VERB_RELOAD:
        print_line("Reloaded ", text_at(reply, "file"));
        break;
    case VERB_DEVICES:
        print_devices(reply);
        break;
    case VERB_BENCH:
        print_bench(reply);
        break;
    case VERB_EXAMINE:
        print_each(reply, "members", print_labels);
        break;
    case VERB_STATUS:
        print_each(reply, "arrays", print_status);
        if (!json_array_size(json_object_get(reply, "arrays")))
            puts("No array is configured.");
        break;
    case VERB_STATS:
        print_stats(reply);
        break;
    case VERB_JOB:
        print_job(command, reply);
        break;
    case VERB_CONTROL:
        print_control(reply);
        break;
    }
}
