#include "cli/print_status.h"

#include "cli/format.h"
#include "cli/print_lost_files.h"
#include "cli/print_text.h"
#include "cli/terminal.h"
#include "daemon/text/text.h"

#include <time.h>

void print_geometry(const json_t *array)
{
    printf("%s, %lld data + %lld parity, blocks of %s", text_at(array, "layout"),
           integer_at(array, "data"), integer_at(array, "parity"), bytes_at(array, "block_size"));
    if (integer_at(array, "chunk_size"))
        printf(", chunks of %s", bytes_at(array, "chunk_size"));
    if (integer_at(array, "size"))
        printf(", a volume of %s", bytes_at(array, "size"));
    putchar('\n');
}

static void print_range(const char *state, const json_t *range)
{
    printf("  %s: ", state);
    print_text(text_at(range, "member"), 0);
    printf(", %lld bytes at offset %lld\n", integer_at(range, "length"),
           integer_at(range, "offset"));
}

void print_lost(const json_t *range)
{
    print_range("lost", range);
}

/* An ordinary edit to a block device makes hundreds of them. */
static void print_undecided(const json_t *array)
{
    const json_t *ranges = json_object_get(array, "undecided");
    size_t count = json_array_size(ranges), shown = MIN(count, (size_t)5);

    for (size_t i = 0; i < shown; i++)
        print_range("undecided", json_array_get(ranges, i));
    if (count > shown)
        printf("  undecided: %zu more, which --json lists\n", count - shown);
}

void print_progress(const char *kind, const json_t *job)
{
    printf("%s%s %s\n", json_is_true(json_object_get(job, "scheduled")) ? "scheduled " : "", kind,
           format_progress(job).text);
}

static enum colour colour_of(const char *state)
{
    static const struct {
        const char *state;
        enum colour colour;
    } calm[] = {
        {"healthy", COLOUR_GOOD},     {"ok", COLOUR_GOOD},
        {"spare", COLOUR_GOOD},       {"unsynced", COLOUR_DOUBTFUL},
        {"changed", COLOUR_DOUBTFUL}, {"rebuilding", COLOUR_DOUBTFUL},
        {"new", COLOUR_NONE},         {"blank", COLOUR_NONE},
        {"replaced", COLOUR_NONE},    {"waiting", COLOUR_NONE},
        {"retired", COLOUR_NONE},
    };

    for (size_t i = 0; i < COUNT_OF(calm); i++)
        if (!strcmp(state, calm[i].state))
            return calm[i].colour;
    return COLOUR_BAD;
}

static void print_state(const json_t *object, int width)
{
    terminal_colour(colour_of(text_at(object, "state")));
    print_text(text_at(object, "state"), width);
    terminal_colour(COLOUR_NONE);
}

/* What its state alone does not say. */
static const char *alarm_of(const json_t *array)
{
    if (json_array_size(json_object_get(array, "lost")))
        return "data is lost";
    if (json_is_true(json_object_get(array, "sync_blocked")))
        return "a sync needs your decision";
    return json_is_true(json_object_get(array, "exports_off")) ? "its exports are off" : NULL;
}

static void print_headline(const json_t *array)
{
    long long tolerates = integer_at(array, "tolerates");
    const char *alarm = alarm_of(array);

    print_name(array, "name");
    print_state(array, 0);
    if (text_is(array, "state", "healthy") || text_is(array, "state", "degraded"))
        printf(", survives %lld more loss%s", tolerates, tolerates == 1 ? "" : "es");
    if (alarm) {
        terminal_colour(COLOUR_BAD);
        printf("; %s", alarm);
        terminal_colour(COLOUR_NONE);
    }
    putchar('\n');
}

/* `kind` is "sync" or "scrub". */
static void print_dates(const json_t *array, const char *kind, bool daemon)
{
    char last_key[16], next_key[16], every_key[16];
    double now = (double)time(NULL);

    snprintf(last_key, sizeof last_key, "last_%s", kind);
    snprintf(next_key, sizeof next_key, "next_%s", kind);
    snprintf(every_key, sizeof every_key, "%s_every", kind);

    double last = number_at(array, last_key), next = number_at(array, next_key);

    printf("  last %s %s", kind, format_date(json_object_get(array, last_key)).text);
    if (last && last <= now + 1)
        printf(" (%s ago)", format_duration(now - last).text);
    if (number_at(array, every_key) && !daemon)
        printf("; no daemon runs its schedule");
    else if (next > now + 1)
        printf("; due in %s", format_duration(next - now).text);
    else if (next && !text_is(json_object_get(array, "job"), "kind", kind))
        printf("; due now");
    putchar('\n');
}

static void print_ends(const json_t *ends)
{
    if (!*text_at(ends, "detail") || text_is(ends, "state", "exported"))
        return;
    printf("  copies of the ends: %s", text_at(ends, "state"));
    if (text_is(ends, "state", "partial") &&
        integer_at(ends, "kept_bytes") < integer_at(ends, "wanted_bytes")) {
        printf(", %s", bytes_at(ends, "kept_bytes"));
        printf(" of %s", bytes_at(ends, "wanted_bytes"));
    }
    print_line("; ", text_at(ends, "detail"));
}

static void print_export(const json_t *name)
{
    print_line("  export ", json_string_value(name) ?: "");
}

static void print_attached(const json_t *client)
{
    fputs("  client ", stdout);
    print_text(text_at(client, "identity"), 0);
    printf(" at %s", text_at(client, "address"));
    print_line(" is attached to ", text_at(client, "export"));
}

void print_array_note(const json_t *note)
{
    print_line("  note: ", json_string_value(note) ?: "");
}

static void print_member(const json_t *member)
{
    printf("  %-9s ", text_at(member, "name"));
    print_state(member, 10);
    printf(" %10s%s", integer_at(member, "size") ? bytes_at(member, "size") : "-",
           *text_at(member, "path") ? "" : "\n");
    print_line("  ", text_at(member, "path"));
    print_line("            meta file: ", text_at(member, "meta"));
    print_line("            meta file: ", text_at(member, "meta_copy"));
    print_line("            ", text_at(member, "detail"));
}

static void print_resume(const char *name)
{
    char *word = NEW(char, SHELL_WORD_BYTES(strlen(name)));

    quote_for_shell(word, name);
    print_line("  next: run gpuraid resume ", word);
    free(word);
}

/* The array's own advice takes no account of a job, and is often to run the one that is running. */
static void print_wait(const char *kind, const char *advice)
{
    char command[32];
    int length = snprintf(command, sizeof command, "run gpuraid %s ", kind);

    printf("  next: wait for the %s\n", kind);
    if (!strcmp(kind, "rebuild") && strstr(advice, "wait for a spare"))
        return;
    if (strncmp(advice, command, (size_t)length) != 0 || strstr(advice, " --"))
        print_line("  then, if it is still needed: ", advice);
}

static void print_advice(const json_t *array)
{
    const json_t *job = json_object_get(array, "job");
    const char *advice = text_at(array, "advice");

    if (text_is(job, "state", "paused"))
        print_resume(text_at(array, "name"));
    else if (json_is_object(job) && *advice)
        print_wait(text_at(job, "kind"), advice);
    else if (!text_is(array, "error", advice))
        print_line("  next: ", advice);
}

static void print_waiting(const json_t *what)
{
    print_line("  waits for grow: ", json_string_value(what));
}

static void print_array(const json_t *array, bool daemon)
{
    const json_t *job = json_object_get(array, "job");

    print_headline(array);
    fputs("  ", stdout);
    print_geometry(array);
    print_line("  uuid ", text_at(array, "uuid"));
    if (*text_at(array, "uuid") && !layout_at(array)->thin)
        print_dates(array, "sync", daemon);
    if (*text_at(array, "uuid"))
        print_dates(array, "scrub", daemon);
    if (number_at(array, "last_sync"))
        print_ends(json_object_get(array, "ends"));
    print_each(array, "exports", print_export);
    print_each(array, "attached", print_attached);
    print_each(array, "members", print_member);
    print_each(array, "waiting", print_waiting);
    print_each(array, "notes", print_array_note);
    print_each(array, "lost", print_lost);
    print_undecided(array);
    print_lost_files_hint(array, text_at(array, "name"));
    if (json_is_object(job)) {
        fputs("  job: ", stdout);
        print_progress(text_at(job, "kind"), job);
    }
    print_line("  error: ", text_at(array, "error"));
    print_advice(array);
}

void print_status(const json_t *reply)
{
    const json_t *arrays = json_object_get(reply, "arrays");

    for (size_t i = 0; i < json_array_size(arrays); i++) {
        if (i)
            putchar('\n');
        print_array(json_array_get(arrays, i), json_is_true(json_object_get(reply, "daemon")));
    }
    if (!json_array_size(arrays))
        puts("No array is configured.");
}
