#include "daemon/report/advice_words.h"
#include "daemon/report/array_json.h"
#include "daemon/text/text.h"
#include "job/job.h"
#include "supervisor/status.h"
#include "volume/export.h"
#include "volume/volume.h"

#include <uuid/uuid.h>

json_t *uuid_json(const uint8_t *uuid)
{
    char text[UUID_STR_LEN];

    if (!uuid)
        return json_null();
    uuid_unparse_lower(uuid, text);
    return json_string(text);
}

json_t *ranges_json(const struct range_list *list)
{
    json_t *ranges = json_array();

    for (size_t n = 0; n < list->count; n++)
        json_array_append_new(ranges,
                              json_pack("{so sI sI}", "member", text_json(list->items[n].member),
                                        "offset", (json_int_t)list->items[n].offset, "length",
                                        (json_int_t)list->items[n].length));
    return ranges;
}

static json_t *optional_text(const char *text)
{
    return text ? text_json(text) : json_null();
}

static json_t *time_json(int64_t seconds)
{
    return seconds ? json_integer(seconds) : json_null();
}

static json_t *interval_json(int64_t every)
{
    return every ? json_real((double)every / SECOND) : json_null();
}

static json_t *member_json(const struct array *array, const struct member_status *member)
{
    struct error detail;

    error_advise(&detail, advice_with(advise(array, member->advice, NULL), member->healed_set),
                 "%s", member->detail ?: "");
    memcpy(detail.advice.member, member->name, sizeof member->name);
    return json_pack("{ss so ss sI ss sI so so so sI sI sb sb sb sb sb}", "name", member->name,
                     "path", text_json(member->path), "role", member->role, "data_offset",
                     (json_int_t)member->data_offset, "state", member->state, "size",
                     (json_int_t)member->size, "meta", optional_text(member->meta), "meta_copy",
                     optional_text(member->meta_copy), "detail", error_json(&detail),
                     "damaged_blocks", (json_int_t)member->damaged_blocks, "unprotected_bytes",
                     (json_int_t)member->unprotected_bytes, "mounted", member->mounted, "released",
                     member->released, "write_protected", member->write_protected, "slow",
                     member->slow, "remote", path_is_remote(member->path));
}

static json_t *shortfall_json(const struct copies_status *ends)
{
    static const char *const causes[] = {
        [SHORTFALL_NONE] = "has yet to get them; the next sync copies them",
        [SHORTFALL_NO_ROOM] = "has too little room",
        [SHORTFALL_OCCUPIED] = "holds something else where they would go",
        [SHORTFALL_UNWRITABLE] = "did not take a write",
        [SHORTFALL_NO_ORIGINAL] = "lacks blocks that differed on their member, or were unreadable",
        [SHORTFALL_TOO_MANY] = "keeps only the outermost: at this block_size there are too many",
    };

    return json_sprintf("%s%s %s", ends->in_meta_file ? "the meta file of " : "", ends->member,
                        causes[ends->shortfall]);
}

static json_t *describe_ends(const struct copies_status *ends, const char *state, json_t *detail)
{
    return json_pack("{ss sI sI so}", "state", state, "kept_bytes", (json_int_t)ends->kept_bytes,
                     "wanted_bytes", (json_int_t)ends->wanted_bytes, "detail", detail);
}

static json_t *ends_json(const struct copies_status *ends)
{
    switch (ends->state) {
    case ENDS_OFF:
        return describe_ends(
            ends, "off",
            json_sprintf("copy_ends is set to no%s",
                         ends->exist ? "; the next sync or scrub erases the old ones" : ""));
    case ENDS_UNMADE:
        return describe_ends(ends, ends->exist ? "outdated" : "none",
                             json_string("a sync makes them when it ends"));
    case ENDS_SHORT:
        return describe_ends(ends, ends->kept_bytes ? "partial" : "none", shortfall_json(ends));
    case ENDS_EXPORTED:
        return describe_ends(ends, "exported",
                             json_string("they are as of the last sync, scrub or rebuild"));
    case ENDS_KEPT:
        return describe_ends(ends, "kept", json_null());
    default:
        return json_null();
    }
}

static json_t *exports_json(const struct volume *volume)
{
    json_t *names = json_array();
    char name[MAX_EXPORT_NAME_BYTES];

    for (unsigned i = 0; i < export_count(volume); i++)
        if (export_name(volume, i, name, sizeof name))
            json_array_append_new(names, text_json(name));
    return names;
}

json_t *status_json(struct supervisor *supervisor, int64_t patience, enum outcome *outcome)
{
    static const char *const states[] = {[ARRAY_NEW] = "new",
                                         [ARRAY_HEALTHY] = "healthy",
                                         [ARRAY_UNSYNCED] = "unsynced",
                                         [ARRAY_DEGRADED] = "degraded",
                                         [ARRAY_FAILED] = "failed"};
    const struct array_status *status = supervisor_refresh(supervisor, patience);
    const struct array *array = supervisor_array(supervisor);
    const struct array_spec *spec = &array->spec;
    json_t *members = json_array();

    for (unsigned n = 0; n < status->member_count; n++)
        json_array_append_new(members, member_json(array, &status->members[n]));

    json_t *json = json_pack(
        "{so so ss si si si so so ss si so so so sb so so so sb}", "name", text_json(spec->name),
        "uuid", uuid_json(status->labelled ? status->uuid : NULL), "layout", array->layout->name,
        "data", (int)spec->k, "parity", (int)spec->m, "block_size", (int)spec->block_size,
        "last_sync", time_json(status->last_sync), "last_scrub", time_json(status->last_scrub),
        "state", states[status->verdict.state], "tolerates", (int)status->tolerates, "members",
        members, "lost", ranges_json(&status->lost), "advice", error_json(&status->verdict.advice),
        "sync_blocked", status->sync_blocked, "ends", ends_json(&status->ends), "undecided",
        ranges_json(&status->undecided), "notes", protection_notes(&status->protection, spec->name),
        "parity_read_only", status->read_only);

    if (!array->layout->bare_data && status->looked)
        json_object_update_new(json, json_pack("{si sI}", "chunk_size", (int)spec->chunk_size,
                                               "size", (json_int_t)status->size));

    json_t *waiting = json_array();

    for (unsigned n = 0; n < status->waiting_count; n++)
        json_array_append_new(waiting, text_json(status->waiting[n].text));
    json_object_set_new(json, "waiting", waiting);
    if (status->suspended)
        json_object_set_new(json, "error", error_json(&status->fault));
    json_object_update_new(
        json, json_pack("{so so sb so so so so}", "job", progress_json(supervisor), "exports",
                        exports_json(supervisor_volume(supervisor)), "exports_off",
                        status->exports_off, "sync_every", interval_json(spec->sync_every),
                        "scrub_every", interval_json(spec->scrub_every), "next_sync",
                        time_json(status->next_sync), "next_scrub", time_json(status->next_scrub)));
    *outcome = status->outcome;
    return json;
}
