#include "cli/format.h"

#include <stdio.h>
#include <time.h>

struct phrase format_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    struct phrase phrase;
    size_t unit = 0;

    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    snprintf(phrase.text, sizeof phrase.text, "%.*f %s", bytes == (double)(long long)bytes ? 0 : 1,
             bytes, units[unit]);
    return phrase;
}

struct phrase format_rate(double bytes_a_second)
{
    struct phrase phrase;

    snprintf(phrase.text, sizeof phrase.text, "%.2f GB/s", bytes_a_second / 1e9);
    return phrase;
}

/* A job may be held to a rate at which GB/s would show only zeros. */
static struct phrase format_job_rate(double bytes_a_second)
{
    struct phrase phrase;

    if (bytes_a_second >= 1e9)
        return format_rate(bytes_a_second);
    if (bytes_a_second >= 1e6)
        snprintf(phrase.text, sizeof phrase.text, "%.1f MB/s", bytes_a_second / 1e6);
    else
        snprintf(phrase.text, sizeof phrase.text, "%.0f kB/s", bytes_a_second / 1e3);
    return phrase;
}

struct phrase format_date(const json_t *unix_seconds)
{
    struct phrase phrase = {"never"};
    time_t time = (time_t)json_number_value(unix_seconds);
    struct tm local;

    if (json_is_number(unix_seconds) && localtime_r(&time, &local))
        strftime(phrase.text, sizeof phrase.text, "%F %T", &local);
    return phrase;
}

struct phrase format_duration(double seconds)
{
    long long whole = (long long)MIN(MAX(seconds, 0), 1e15);
    bool in_hours = whole >= 3600;
    long long small = in_hours ? (whole + 30) / 60 : whole; /* minutes, or seconds */
    const char *large_unit = in_hours ? "h" : "min", *small_unit = in_hours ? "min" : "s";
    struct phrase phrase;

    if (in_hours && small / 60 >= 48)
        return format_count((small / 60 + 12) / 24, "day");
    if (small < 60)
        snprintf(phrase.text, sizeof phrase.text, "%lld s", small);
    else if (small % 60)
        snprintf(phrase.text, sizeof phrase.text, "%lld %s %lld %s", small / 60, large_unit,
                 small % 60, small_unit);
    else
        snprintf(phrase.text, sizeof phrase.text, "%lld %s", small / 60, large_unit);
    return phrase;
}

struct phrase format_count(long long count, const char *noun)
{
    struct phrase phrase;

    snprintf(phrase.text, sizeof phrase.text, "%lld %s%s", count, noun, count == 1 ? "" : "s");
    return phrase;
}

static double fraction_done(const json_t *job)
{
    return MIN(number_at(job, "done_bytes") / MAX(number_at(job, "total_bytes"), 1), 1);
}

struct phrase format_progress(const json_t *job)
{
    struct phrase phrase = {""};
    FILE *out = must(fmemopen(phrase.text, sizeof phrase.text, "w"));

    fputs(text_at(job, "state"), out);
    if (integer_at(job, "total_bytes"))
        fprintf(out, ", %d%% of %s", (int)(100 * fraction_done(job)), bytes_at(job, "total_bytes"));
    if (integer_at(job, "rate") && text_is(job, "state", "running"))
        fprintf(out, ", %s, %s left", format_job_rate(number_at(job, "rate")).text,
                format_duration(number_at(job, "seconds_left")).text);
    fclose(out);
    return phrase;
}

struct phrase format_bar(const json_t *job, int room)
{
    static const char full[] = "##############################";
    static const char empty[] = "..............................";
    /* In steps, so that it keeps its width while the figures before it change theirs. */
    int cells = MIN((room - 3) / 10 * 10, (int)strlen(full));
    int filled = (int)(cells * fraction_done(job));
    struct phrase phrase = {""};

    if (cells > 0)
        snprintf(phrase.text, sizeof phrase.text, " [%.*s%.*s]", filled, full, cells - filled,
                 empty);
    return phrase;
}
