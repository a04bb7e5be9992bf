#include "daemon/report/examine.h"

#include "daemon/report/array_json.h"
#include "daemon/text/fields.h"
#include "daemon/text/path_text.h"
#include "daemon/text/text.h"
#include "layout/geometry.h"
#include "membership/labels.h"

#include <unistd.h>

static void print_setting(FILE *out, const char *key, unsigned number, const char *value)
{
    if ((size_t)snprintf(NULL, 0, "%s%u%s", key, number, value) > MAX_LINE_BYTES)
        fprintf(out, "; The next line is too long to be read back: make a shorter link to %s%u.\n",
                key, number);
    fprintf(out, "%s%u = %s\n", key, number, value);
}

static void print_path(FILE *out, const char *key, unsigned number, const char *path)
{
    char *value = path_to_value(path);

    print_setting(out, key, number, value);
    free(value);
}

/* Links stay unresolved: a name under /dev/disk is the one that lasts. */
static json_t *value_json(const char *path)
{
    char *folder = *path == '/' ? NULL : get_current_dir_name();
    char *full;

    if (asprintf(&full, "%s%s%s", folder ?: "", folder ? "/" : "", path) < 0)
        abort();

    char *value = path_to_value(full);
    json_t *string = json_string(value);

    free(value);
    free(full);
    free(folder);
    return string;
}

/* No field says so. An array that was stopped cleanly, and is whole, shows no trace of it. */
static bool was_exported(const struct label *label)
{
    bool traces = label->live || label->map_bytes;

    for (unsigned c = 0; c < label->k; c++)
        traces |= label->entries[c].flags & ENTRY_MISSED_WRITES;
    return traces;
}

static json_t *config_json(const struct label *label)
{
    bool all_labelled = !layout_of(label->layout)->bare_data;
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));

    fprintf(out, "[array %s]\nlayout = %s\n", label->name, layout_of(label->layout)->name);
    if (all_labelled)
        fprintf(out, "parity = %u\nchunk_size = %uK\n", label->m, label->chunk_size / 1024);
    for (unsigned c = 0; all_labelled && c < label->k + label->m; c++)
        print_path(out, "disk", c + 1, label->entries[c].path);
    for (unsigned c = 0; c < label_first_metadev(label); c++)
        if (!(label->entries[c].flags & ENTRY_RETIRED))
            print_path(out, "data", c + 1, label->entries[c].path);
    for (unsigned r = 0; !all_labelled && r < label->m; r++) {
        const struct entry *entry = &label->entries[label->k + r];

        print_path(out, "parity", r + 1, entry->path);
        if (entry->flags & ENTRY_HAS_META)
            print_path(out, "meta", r + 1, entry->meta);
        if (entry->meta_copy.pairing)
            print_path(out, "meta_copy", r + 1, entry->meta_copy.path);
    }
    fprintf(out, "block_size = %uK\n", label->block_size / 1024);
    if (!all_labelled)
        fputs(was_exported(label) ? "export = yes\n"
                                  : "; If its members were served over NBD, add: export = yes\n",
              out);
    return stream_json(out, &text);
}

static json_t *entries_json(const struct label *label)
{
    static const char *const states[] = {
        [ENTRY_OK] = "ok",
        [ENTRY_FAILED] = "failed",
        [ENTRY_STALE] = "stale",
        [ENTRY_REBUILDING] = "rebuilding",
    };
    json_t *list = json_array();

    for (unsigned c = 0; c < label->k + label->m; c++) {
        const struct entry *entry = &label->entries[c];
        uint64_t size =
            c < label_first_metadev(label) ? entry->size : geometry_rows(label) * label->block_size;
        char name[20];

        spec_key(label->layout, label->k, label->m, c, name, sizeof name);
        json_array_append_new(
            list,
            json_pack("{ss so so so so ss sI sI}", "name", name, "path", text_json(entry->path),
                      "config_path", value_json(entry->path), "meta",
                      entry->meta[0] ? text_json(entry->meta) : json_null(), "meta_copy",
                      entry->meta_copy.pairing ? text_json(entry->meta_copy.path) : json_null(),
                      "state", entry->flags & ENTRY_RETIRED ? "retired" : states[entry->state],
                      "size", (json_int_t)size, "generation", (json_int_t)entry->generation));
    }
    return list;
}

static json_t *widening_json(const struct label *label)
{
    if (!label->widening.stage)
        return json_null();
    return json_pack("{si si sI}", "from_data", (int)label->widening.k, "from_parity",
                     (int)label->widening.m, "moved_bytes",
                     (json_int_t)MIN(widening_position(label), geometry_export_bytes(label, 0)));
}

static json_t *labels_json(const struct disk *disk, const struct labels *labels)
{
    const struct label *label = labels->newest;
    unsigned column = label->self == SELF_SPARE ? label_first_metadev(label) : label->self;
    const struct entry *own = &label->entries[column];
    json_t *copies = json_array();
    char name[20] = "spare";

    for (unsigned copy = 0; copy < 2; copy++)
        json_array_append_new(
            copies, json_pack("{sI sb}", "offset",
                              (json_int_t)geometry_label_offset(copy, disk->info.stamp.size),
                              "valid", labels->verdict[copy] == LABEL_VALID));
    if (label->self != SELF_SPARE)
        spec_key(label->layout, label->k, label->m, column, name, sizeof name);
    return json_pack("{so so so so ss si si si ss sI sI s[II] so so so so}", "path",
                     text_json(disk->path), "config_path", value_json(disk->path), "uuid",
                     uuid_json(label->uuid), "name", text_json(label->name), "layout",
                     layout_of(label->layout)->name, "data", (int)label->k, "parity", (int)label->m,
                     "block_size", (int)label->block_size, "member", name, "generation",
                     (json_int_t)label->generation, "data_offset",
                     (json_int_t)geometry_data_offset(label, column), "record_offsets",
                     (json_int_t)geometry_page_offset(label, own, 0, 0),
                     (json_int_t)geometry_page_offset(
                         label, own, layout_of(label->layout)->copies_per_metadev - 1, 0),
                     "labels", copies, "members", entries_json(label), "config", config_json(label),
                     "widening", widening_json(label));
}

json_t *array_examine(struct array_env *env, const char *path, struct error *error)
{
    struct disk *disk = disk_new(&env->io, path, NULL);
    struct labels labels = {0};
    json_t *report = NULL;
    int result = disk_open(disk, OPEN_READ);

    if (!result)
        result = labels_read(env, disk, &labels);
    if (result)
        error_fail(error, "cannot read %s: %s", path, disk_open_failure(result));
    else if (labels.newest)
        report = labels_json(disk, &labels);
    else if (labels_too_new(&labels))
        error_fail(error, "%s was labelled by a newer version of gpuraid; use that version", path);
    else if (labels.placement != PLACEMENT_HERE)
        error_fail(error, "%s %s", path, placement_cause(labels.placement));
    else
        error_fail(error,
                   "%s has no %sgpuraid label; data members never do, so try a parity member or "
                   "its meta file",
                   path,
                   labels.verdict[0] == LABEL_NONE && labels.verdict[1] == LABEL_NONE ? ""
                                                                                      : "intact ");
    free(labels.newest);
    disk_free(disk);
    return report;
}

/* The labels of members do not name the spares, so those are known only by their own. */
static json_t *section_json(const json_t *newest, const json_t *examined)
{
    json_t *listed = json_object();
    const json_t *each;
    unsigned spares = 0;
    size_t i, length;
    char *text;
    FILE *out = must(open_memstream(&text, &length));

    fputs(text_at(newest, "config"), out);
    json_array_foreach (json_object_get(newest, "members"), i, each)
        json_object_set_new(listed, text_at(each, "config_path"), json_true());
    json_array_foreach (examined, i, each) {
        const char *path = text_at(each, "config_path");

        if (text_is(each, "member", "spare") && text_is(each, "uuid", text_at(newest, "uuid")) &&
            !json_object_get(listed, path)) {
            json_object_set_new(listed, path, json_true());
            print_setting(out, "spare", ++spares, path);
        }
    }
    if (!spares && layout_at(newest)->interchangeable)
        fputs("; Spares are listed only if their paths are examined too.\n", out);
    json_decref(listed);
    return stream_json(out, &text);
}

json_t *array_sections(const json_t *examined)
{
    json_t *newest = json_object(), *sections = json_array();
    const char *uuid;
    json_t *each;
    size_t i;

    json_array_foreach (examined, i, each) {
        const json_t *rival = json_object_get(newest, text_at(each, "uuid"));

        if (*text_at(each, "uuid") &&
            (!rival || integer_at(each, "generation") > integer_at(rival, "generation")))
            json_object_set(newest, text_at(each, "uuid"), each);
    }
    json_object_foreach (newest, uuid, each)
        json_array_append_new(sections, section_json(each, examined));
    json_decref(newest);
    return sections;
}
