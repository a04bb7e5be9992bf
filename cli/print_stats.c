#include "cli/print_stats.h"

#include "cli/format.h"
#include "cli/print_text.h"

static struct phrase format_latency(double seconds)
{
    struct phrase phrase;

    if (seconds < 1e-3)
        snprintf(phrase.text, sizeof phrase.text, "%.0f us", seconds * 1e6);
    else if (seconds < 1)
        snprintf(phrase.text, sizeof phrase.text, "%.1f ms", seconds * 1e3);
    else
        snprintf(phrase.text, sizeof phrase.text, "%.1f s", seconds);
    return phrase;
}

/* Prints nothing for an empty histogram. */
static void print_latency(const char *prefix, const char *what, const json_t *histogram)
{
    long long count = integer_at(histogram, "count");
    const json_t *bucket;
    size_t i;

    if (!count)
        return;
    printf("%s%s: %lld, mean %s", prefix, what, count,
           format_latency(number_at(histogram, "seconds") / (double)count).text);
    json_array_foreach (json_object_get(histogram, "buckets"), i, bucket) {
        if (json_integer_value(json_array_get(bucket, 1)) * 100 < count * 99)
            continue;
        printf(", 99%% within %s",
               format_latency(json_number_value(json_array_get(bucket, 0))).text);
        break;
    }
    putchar('\n');
}

static void print_stages(const json_t *object)
{
    const char *stage;
    const json_t *seconds;
    bool any = false;

    json_object_foreach (json_object_get(object, "stage_seconds"), stage, seconds) {
        if (json_number_value(seconds) <= 0)
            continue;
        printf("%s%s %s", any ? ", " : "  stages: ", stage,
               format_latency(json_number_value(seconds)).text);
        any = true;
    }
    if (any)
        putchar('\n');
}

static void print_engine(const json_t *engine)
{
    fputs("\nengine ", stdout);
    print_text(text_at(engine, "name"), 0);
    printf(" (%s): %s, processed %s, %s\n", text_at(engine, "kind"), text_at(engine, "state"),
           bytes_at(engine, "bytes"), format_count(integer_at(engine, "errors"), "error").text);
    print_line("  ", text_at(engine, "cause"));
    print_latency("  ", "pieces of work", json_object_get(engine, "latency"));
    print_stages(engine);
}

/* Of an array or a member. Ends the line. */
static void print_troubles(const json_t *object)
{
    static const char *const kinds[][2] = {{"damaged_blocks", "damaged"},
                                           {"repaired_blocks", "repaired"},
                                           {"rebuilt_blocks", "rebuilt"}};

    printf(", %s", format_count(integer_at(object, "errors"), "error").text);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (integer_at(object, kinds[i][0]))
            printf(", %s %s", format_count(integer_at(object, kinds[i][0]), "block").text,
                   kinds[i][1]);
    putchar('\n');
}

static void print_member(const json_t *member)
{
    const char *operation;
    const json_t *histogram;

    printf("  %-9s read %s, wrote %s", text_at(member, "name"), bytes_at(member, "read_bytes"),
           bytes_at(member, "written_bytes"));
    print_troubles(member);
    json_object_foreach (json_object_get(member, "latency"), operation, histogram)
        print_latency("            ", operation, histogram);
}

static void print_clients(const json_t *clients)
{
    const json_t *requests = json_object_get(clients, "requests"), *each;
    long long errors = 0;
    const char *operation;

    if (!requests)
        return;
    json_object_foreach ((json_t *)requests, operation, each)
        errors += integer_at(each, "errors");
    printf("  %-9s read %s, wrote %s, %s, %lld connected\n", "clients",
           bytes_at(json_object_get(requests, "read"), "bytes"),
           bytes_at(json_object_get(requests, "write"), "bytes"),
           format_count(errors, "error").text, integer_at(clients, "connections"));
    json_object_foreach ((json_t *)requests, operation, each)
        print_latency("            ", operation, json_object_get(each, "latency"));
}

static void print_age(const char *kind, const json_t *age)
{
    if (json_is_number(age))
        printf("  last %s %s ago\n", kind, format_duration(json_number_value(age)).text);
}

static void print_array(const json_t *array)
{
    fputs("\narray ", stdout);
    print_name(array, "name");
    printf("read %s, wrote %s", bytes_at(array, "read_bytes"), bytes_at(array, "written_bytes"));
    print_troubles(array);
    print_age("sync", json_object_get(array, "sync_age_seconds"));
    print_age("scrub", json_object_get(array, "scrub_age_seconds"));
    print_stages(array);
    print_clients(json_object_get(array, "clients"));
    print_each(array, "members", print_member);
}

static void print_tcp(const json_t *tcp)
{
    const char *reason;
    const json_t *count;

    if (!json_array_size(json_object_get(tcp, "listen")))
        return;
    printf("TCP connections: %lld in a handshake, %lld revoked, %lld superseded\n",
           integer_at(tcp, "handshakes"), integer_at(tcp, "revoked"),
           integer_at(tcp, "superseded"));
    json_object_foreach (json_object_get(tcp, "refused"), reason, count)
        if (json_integer_value(count))
            printf("  refused (%s): %lld\n", reason, json_integer_value(count));
}

void print_stats(const json_t *stats)
{
    if (!json_is_true(json_object_get(stats, "daemon"))) {
        puts("No daemon is running, so nothing has been counted.");
        return;
    }
    printf("up %s\n", format_duration(number_at(stats, "uptime_seconds")).text);
    if (integer_at(stats, "hook_failures"))
        printf("on_event has failed %s; the log has the cause\n",
               format_count(integer_at(stats, "hook_failures"), "time").text);
    print_tcp(json_object_get(stats, "tcp"));
    print_each(stats, "engines", print_engine);
    print_each(stats, "arrays", print_array);
}
