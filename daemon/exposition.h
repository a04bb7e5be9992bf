/* Prometheus's text format, version 0.0.4. Samples may come in any order. Its owner's thread. */
#pragma once

#include <jansson.h>

struct metric {
    const char *name; /* without the leading "gpuraid_" */
    const char *type; /* "counter", "gauge" or "histogram" */
    const char *help;
};

/* A label and, through `outer`, those before it. Its value is any UTF-8. */
struct metric_label {
    const char *name, *value;
    const struct metric_label *outer;
};

struct exposition;

struct exposition *exposition_new(void);
/* `value` is a number, a boolean or, for a histogram, what histogram_json() gives. Anything else,
 * such as null or NULL, adds nothing. `labels` may be NULL. */
void exposition_add(struct exposition *exposition, const struct metric *metric,
                    const struct metric_label *labels, const json_t *value);
/* Frees it, and gives the text as a JSON string. */
json_t *exposition_finish(struct exposition *exposition);
