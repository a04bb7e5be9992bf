#include "cli/print.h"

#include "cli/format.h"
#include "cli/print_engines.h"
#include "cli/print_lost_files.h"
#include "cli/print_stats.h"
#include "cli/print_status.h"
#include "cli/print_text.h"
#include "daemon/text/text.h"

static void print_warning(const json_t *text)
{
    print_line("  warning: ", json_string_value(text) ?: "");
}

static void print_allowed_client(const json_t *client)
{
    fputs("  client    ", stdout);
    print_text(text_at(client, "identity"), 0);
    puts(json_is_true(json_object_get(client, "has_key")) ? "" : " (has no key in tls_psk)");
}

static void print_listen_address(const json_t *address)
{
    print_line("NBD with TLS on ", json_string_value(address) ?: "");
}

static void print_configured_array(const json_t *array)
{
    const char *key;
    const json_t *path;

    print_name(array, "name");
    print_geometry(array);
    json_object_foreach (json_object_get(array, "paths"), key, path) {
        printf("  %-9s", key);
        print_line(" ", json_string_value(path) ?: "");
    }
    print_each(array, "clients", print_allowed_client);
    if (number_at(array, "sync_every"))
        printf("  sync every %s\n", format_duration(number_at(array, "sync_every")).text);
    if (number_at(array, "scrub_every"))
        printf("  scrub every %s\n", format_duration(number_at(array, "scrub_every")).text);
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
            printf("  %s: %s %s\n", text_at(member, "name"), format_count(count, "block").text,
                   kinds[i][1]);
    }
}

static struct phrase format_elapsed(double seconds)
{
    struct phrase phrase;

    snprintf(phrase.text, sizeof phrase.text, "%.2f s", seconds);
    return seconds < 60 ? phrase : format_duration(seconds);
}

static void print_saved_by_job(const json_t *set)
{
    char array[SHELL_WORD_BYTES(MAX_NAME_BYTES)], text[sizeof array + 200];

    printf("  %s: the %s overwritten ", text_at(set, "member"), bytes_at(set, "bytes"));
    print_line("are saved in ", text_at(set, "path"));
    snprintf(text, MAX_NAME_BYTES + 1, "%s", text_at(set, "array"));
    quote_for_shell(array, text);
    snprintf(text, sizeof text, "%s %s", array, text_at(set, "id"));
    print_line("    if they were edits, run gpuraid put-back ", text);
}

static void print_saved_set(const json_t *set)
{
    fputs("  ", stdout);
    print_text(text_at(set, "id"), 26);
    printf(" %s  %10s  of ", format_date(json_object_get(set, "time")).text,
           bytes_at(set, "bytes"));
    print_text(text_at(set, "member"), 0);
    print_line(" in ", text_at(set, "array"));
}

static void print_saved(const json_t *reply)
{
    print_line(json_array_size(json_object_get(reply, "saved")) ? "Saved in "
                                                                : "Nothing is saved in ",
               text_at(reply, "folder"));
    print_each(reply, "saved", print_saved_set);
}

static void print_job(const struct command *command, const json_t *report)
{
    bool failed = json_object_get(report, "error");

    if (!failed)
        print_name(report, "array");
    if (json_object_get(report, "done_bytes")) {
        print_progress(command->name, report);
        return;
    }
    if (command->job.dry_run && !failed)
        puts("a dry run, which has changed nothing");
    else if (!failed && !integer_at(report, "read_bytes"))
        printf("%s finished\n", command->name);
    else if (!failed)
        printf("%s finished in %s; read %s, wrote %s\n", command->name,
               format_elapsed(number_at(report, "seconds")).text, bytes_at(report, "read_bytes"),
               bytes_at(report, "written_bytes"));
    if (integer_at(report, "resumed_bytes"))
        printf("  went on from a checkpoint at %s\n", bytes_at(report, "resumed_bytes"));
    print_each(report, "actions", print_note);
    print_each(report, "members", print_differences);
    if (!failed && integer_at(report, "unsynced_bytes"))
        printf("  not yet synced: %s\n", bytes_at(report, "unsynced_bytes"));
    print_each(report, "saved", print_saved_by_job);
    print_each(report, "lost", print_lost);
    print_lost_files_hint(report, text_at(report, "array"));
    print_each(report, "notes", print_array_note);
    print_each(report, "warnings", print_warning);
    if (!failed)
        print_line("  next: ", text_at(report, "advice"));
}

static void print_control(const json_t *reply)
{
    const json_t *job = json_object_get(reply, "job");

    print_name(reply, "array");
    if (json_is_object(job))
        print_progress(text_at(job, "kind"), job);
    else
        puts("the job has ended");
}

static void print_label(const json_t *label)
{
    printf("; label at offset %lld: %s\n", integer_at(label, "offset"),
           json_is_true(json_object_get(label, "valid")) ? "valid" : "not valid");
}

/* All but the sections is a comment, so that the output can be appended to a configuration file. */
static void print_labels(const json_t *member)
{
    if (*text_at(member, "error")) {
        print_line("; ", text_at(member, "error"));
        return;
    }
    print_line("; ", text_at(member, "path"));
    printf("; %s of array %s, generation %lld, blocks from offset %lld\n; ",
           text_at(member, "member"), text_at(member, "uuid"), integer_at(member, "generation"),
           integer_at(member, "data_offset"));
    print_geometry(member);
    print_each(member, "labels", print_label);
}

static void print_section(const json_t *section)
{
    char *lines = must(strdup(json_string_value(section) ?: ""));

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
        print_each(reply, "nbd_listen", print_listen_address);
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
        print_each(reply, "sections", print_section);
        break;
    case VERB_STATUS:
        print_status(reply);
        break;
    case VERB_STATS:
        if (command->as_metrics)
            fputs(text_at(reply, "metrics"), stdout);
        else
            print_stats(reply);
        break;
    case VERB_SAVED:
        print_saved(reply);
        break;
    case VERB_LOST_FILES:
        print_lost_files(reply);
        break;
    case VERB_TEST_EVENT:
        print_line(json_is_true(json_object_get(reply, "daemon"))
                       ? "The daemon sent a test event, with success, to "
                       : "No daemon is running. This command sent a test event, with success, to ",
                   text_at(reply, "on_event"));
        break;
    case VERB_JOB:
        print_job(command, reply);
        break;
    case VERB_CONTROL:
        print_control(reply);
        break;
    }
}
