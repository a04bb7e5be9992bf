#include "daemon/exposition.h"

#include "daemon/text/text.h"
#include "runtime/util.h"

#include <stdbool.h>
#include <sys/queue.h>

/* The format wants all lines of one metric together, so each gathers its own. */
struct family {
    const char *name;
    FILE *lines;
    char *text;
    size_t length;
    STAILQ_ENTRY(family) link;
};

struct exposition {
    STAILQ_HEAD(, family) families;
};

struct exposition *exposition_new(void)
{
    struct exposition *exposition = NEW(struct exposition, 1);

    STAILQ_INIT(&exposition->families);
    return exposition;
}

static struct family *family_of(struct exposition *exposition, const struct metric *metric)
{
    struct family *family;

    STAILQ_FOREACH (family, &exposition->families, link)
        if (!strcmp(family->name, metric->name))
            return family;
    family = NEW(struct family, 1);
    family->name = metric->name;
    family->lines = must(open_memstream(&family->text, &family->length));
    fprintf(family->lines, "# HELP gpuraid_%s %s\n# TYPE gpuraid_%s %s\n", metric->name,
            metric->help, metric->name, metric->type);
    STAILQ_INSERT_TAIL(&exposition->families, family, link);
    return family;
}

static void write_label(FILE *out, const struct metric_label *label)
{
    fprintf(out, "%s=\"", label->name);
    for (const char *c = label->value; *c; c++) {
        if (strchr("\\\"\n", *c))
            fputc('\\', out);
        fputc(*c == '\n' ? 'n' : *c, out);
    }
    fputc('"', out);
}

/* The outermost first. */
static void write_labels(FILE *out, const struct metric_label *labels)
{
    for (const struct metric_label *written = NULL; written != labels;) {
        const struct metric_label *next = labels;

        while (next->outer != written)
            next = next->outer;
        fputc(written ? ',' : '{', out);
        write_label(out, next);
        written = next;
    }
    if (labels)
        fputc('}', out);
}

static void write_sample(const struct family *family, const char *suffix,
                         const struct metric_label *labels, const json_t *value)
{
    fprintf(family->lines, "gpuraid_%s%s", family->name, suffix);
    write_labels(family->lines, labels);
    if (json_is_real(value))
        fprintf(family->lines, " %.15g\n", json_real_value(value));
    else
        fprintf(family->lines, " %lld\n", json_is_true(value) ? 1 : json_integer_value(value));
}

static void write_histogram(const struct family *family, const struct metric_label *labels,
                            const json_t *histogram)
{
    const json_t *count = json_object_get(histogram, "count");
    const json_t *bucket;
    size_t i;

    json_array_foreach (json_object_get(histogram, "buckets"), i, bucket) {
        char bound[32];

        snprintf(bound, sizeof bound, "%.15g", json_number_value(json_array_get(bucket, 0)));
        write_sample(family, "_bucket", &(struct metric_label){"le", bound, labels},
                     json_array_get(bucket, 1));
    }
    write_sample(family, "_bucket", &(struct metric_label){"le", "+Inf", labels}, count);
    write_sample(family, "_sum", labels, json_object_get(histogram, "seconds"));
    write_sample(family, "_count", labels, count);
}

void exposition_add(struct exposition *exposition, const struct metric *metric,
                    const struct metric_label *labels, const json_t *value)
{
    if (json_is_object(value))
        write_histogram(family_of(exposition, metric), labels, value);
    else if (json_is_number(value) || json_is_boolean(value))
        write_sample(family_of(exposition, metric), "", labels, value);
}

json_t *exposition_finish(struct exposition *exposition)
{
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));

    for (struct family *family; (family = STAILQ_FIRST(&exposition->families));) {
        STAILQ_REMOVE_HEAD(&exposition->families, link);
        fclose(family->lines);
        fputs(family->text, out);
        free(family->text);
        free(family);
    }
    free(exposition);
    return stream_json(out, &text);
}
