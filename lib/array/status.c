#include "array/status.h"

#include "array/condition.h"
#include "array/copies_status.h"
#include "array/events.h"
#include "array/health.h"
#include "array/member.h"
#include "array/protection.h"
#include "array/protection_text.h"
#include "array/tally.h"
#include "array/twin.h"
#include "array/verdict.h"
#include "base/fields.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <uuid/uuid.h>

const char *layout_word(enum layout layout)
{
    return layout == LAYOUT_STRIPED ? "striped" : "inplace";
}

json_t *uuid_json(const struct label *label)
{
    char text[UUID_STR_LEN];

    if (!label)
        return json_null();
    uuid_unparse_lower(label->uuid, text);
    return json_string(text);
}

/* A key for a disk, whose place a spare has taken: the array does not lack it. */
static bool is_replaced(const struct array *array, const struct member *member)
{
    return member->column >= array->columns && member->path < array->columns && !member->readable;
}

const char *member_state_word(const struct array *array, const struct member *member)
{
    static const char *const words[] = {
        [MEMBER_OK] = "ok",       [MEMBER_MISSING] = "missing", [MEMBER_FOREIGN] = "foreign",
        [MEMBER_STALE] = "stale", [MEMBER_FAILED] = "failed",   [MEMBER_REBUILDING] = "rebuilding",
        [MEMBER_SPARE] = "spare",
    };

    if (member->state == MEMBER_MISSING && member->blank)
        return "blank";
    if (is_replaced(array, member))
        return "replaced";
    if (member->state != MEMBER_OK || !array->label || member->column >= array->columns)
        return words[member->state];
    if (is_damaged(array, member) || twin_is_amiss(array, member) || has_lost(array, member))
        return "damaged";
    return is_ahead_of_parity(array, member) || is_unknown(array, member) ? "changed" : "ok";
}

static json_t *detail_json(const struct array *array, const struct member *member)
{
    if (is_replaced(array, member))
        return json_sprintf(
            "a spare has taken its place; put a new disk here, and run gpuraid add-spare %s %s",
            array->word, member->name);
    if (member->state == MEMBER_MISSING && member->blank && member->home == member->disk)
        return json_null();
    if (member->state != MEMBER_OK && member->state != MEMBER_SPARE)
        return text_json(member->detail);
    if (!array->label || member->column >= array->columns)
        return json_null();
    if (is_data(array, member) && array->tally.lost[member->column].widened)
        return json_string(
            "has too many lost ranges to list: some good bytes between are included");
    if (member_is_failing(array, member))
        return json_string("is failing: it does not keep what is written, or keeps giving errors");
    if (member_is_suspect(array, member))
        return json_string("has had wrong blocks, and may have more until a scrub has ended");
    if (is_unknown(array, member))
        return json_sprintf("%" PRIu64 " blocks differ, by an edit or by damage",
                            array->tally.unknown[member->column]);
    if (is_mounted(array, member))
        return json_string("is mounted read-write, so it counts as one loss");
    if (is_release_suspended(array, member))
        return json_string(
            "is released, but must not be changed until the other members are whole");
    if (is_released(array, member))
        return json_string("is released, so it counts as one loss");
    if (is_shrunk(array, member))
        return json_string("has shrunk");
    if (twin_is_amiss(array, member)) {
        const struct twin *twin = twin_of(array, member);
        char text[MAX_PATH_BYTES + sizeof twin->detail + 20];

        snprintf(text, sizeof text, "its meta file %s %s", twin->disk->path, twin->detail);
        return text_json(text);
    }
    if (entry_of(array, member)->flags & ENTRY_BAD_RECORDS)
        return json_string("some copies of the records are damaged");
    if (is_partly_covered(array, member) || is_uncovered(array, member))
        return json_sprintf("only its first %" PRIu64 " bytes are protected",
                            entry_of(array, member)->size);
    if (differs_in_samples(array, member) && member->ends_differ)
        return json_string("differs where a mount leaves its traces");
    if (differs_in_samples(array, member))
        return json_sprintf("%u of %u sampled blocks differ", member->samples_differing,
                            member->samples);
    if (was_mounted(array, member))
        return json_string("has been mounted read-write, or written to, since the last sync");
    if (had_writer(array, member))
        return json_string("was open for writing, so it may have changed unseen");
    if (is_touched(array, member))
        return json_string("its ctime or inode has moved, but not its mtime; a sync finds out "
                           "whether its bytes have");
    if (member->bad_labels)
        return json_string("one of its labels is damaged; the next sync or scrub rewrites it");
    if (is_data(array, member) && array->last_healed[member->column][0])
        return json_sprintf(
            "had blocks that differed, and gpuraid saved %s lists what they held, last in %s",
            array->word, array->last_healed[member->column]);
    return json_null();
}

static const char *role_word(const struct array *array, const struct member *member)
{
    if (member->column >= array->columns)
        return member->spare || !array->label ? "spare" : "none";
    return is_striped(array) ? "disk" : is_data(array, member) ? "data" : "parity";
}

static json_t *meta_json(const struct array *array, const struct member *member, bool copy)
{
    const char *path = meta_path(array, member, copy);

    return path ? text_json(path) : json_null();
}

static json_t *member_json(const struct array *array, const struct member *member)
{
    const struct label *label = array->label;
    bool data = is_data(array, member);
    bool standby = member->column >= array->columns;
    unsigned column = standby ? 0 : member->column;
    uint64_t size = member->readable ? member->disk->info.stamp.size : 0;

    if (label && data && member->state != MEMBER_OK)
        size = entry_of(array, member)->size;
    return json_pack("{ss so ss sI ss sI so so so sI sI sb sb sb}", "name", member->name, "path",
                     text_json(member->disk->path), "role", role_word(array, member), "data_offset",
                     (json_int_t)(label ? geometry_data_offset(label, column) : 0), "state",
                     member_state_word(array, member), "size", (json_int_t)size, "meta",
                     meta_json(array, member, false), "meta_copy", meta_json(array, member, true),
                     "detail", detail_json(array, member), "damaged_blocks",
                     (json_int_t)(standby ? 0 : array->tally.damaged[column]), "unprotected_bytes",
                     (json_int_t)(label ? uncovered_bytes(array, member) : 0), "mounted",
                     member->mounted_at[0] != '\0', "released", is_released(array, member),
                     "write_protected", member->write_protected);
}

static json_t *time_json(int64_t seconds)
{
    return seconds ? json_integer(seconds) : json_null();
}

json_t *paths_json(const struct array *array,
                   json_t *(*describe)(const struct array *array, const struct member *member))
{
    json_t *members = json_array();

    for (unsigned path = 0; path < array->paths; path++)
        FOR_EACH_PATH (array, member)
            if (member->path == path)
                json_array_append_new(members, describe(array, member));
    return members;
}

static json_t *array_json(const struct array *array, const struct verdict *verdict)
{
    const struct label *label = array->label;
    json_t *members = paths_json(array, member_json);

    return json_pack("{so so ss si si si so so ss si so so so}", "name",
                     text_json(array->spec.name), "uuid", uuid_json(label), "layout",
                     layout_word(array->spec.layout), "data", (int)array->k, "parity",
                     (int)array->m, "block_size", (int)array->spec.block_size, "last_sync",
                     time_json(label ? label->last_sync : 0), "last_scrub",
                     time_json(label ? label->last_scrub : 0), "state", verdict->state, "tolerates",
                     (int)tolerated_losses(array), "members", members, "lost",
                     lost_json(array, array->tally.lost), "advice",
                     verdict->advice[0] ? text_json(verdict->advice) : json_null());
}

json_t *status_unknown(const struct array *array)
{
    struct verdict verdict = {.state = "failed"};
    json_t *status = array_json(array, &verdict);
    json_t *member;
    size_t i;

    json_array_foreach (json_object_get(status, "members"), i, member)
        json_object_set_new(member, "state", json_string("missing"));
    json_object_set_new(status, "ends", json_null());
    json_object_set_new(status, "undecided", json_array());
    json_object_set_new(status, "notes", json_array());
    json_object_set_new(status, "parity_read_only", json_false());
    json_object_set_new(status, "error", json_string("its members have not all answered yet"));
    return status;
}

/* From the snapshot, since the label is gone while the members are looked at. */
bool exports_are_off(const struct array *array)
{
    return array->served && (!array->volume || array->halted) &&
           !text_is(array->snapshot, "state", "new");
}

void status_publish(struct array *array)
{
    struct verdict verdict;

    verdict_reach(array, &verdict);
    array->outcome = verdict.confirmed;
    array->status_outcome = verdict.outcome;
    json_decref(array->snapshot);
    array->snapshot = array_json(array, &verdict);
    json_object_set_new(
        array->snapshot, "sync_blocked",
        json_boolean(verdict.outcome == OUTCOME_DEGRADED && array->outcome != OUTCOME_DEGRADED));
    json_object_set_new(array->snapshot, "ends", copies_json(array));
    json_object_set_new(array->snapshot, "undecided", lost_json(array, array->tally.undecided));
    json_object_set_new(array->snapshot, "notes", protection_notes(array));
    json_object_set_new(array->snapshot, "parity_read_only", json_boolean(array->read_only));
    if (is_striped(array))
        json_object_update_new(
            array->snapshot,
            json_pack("{si sI}", "chunk_size", (int)array->spec.chunk_size, "size",
                      (json_int_t)(array->label ? geometry_export_offset(
                                                      array->label, geometry_rows(array->label), 0)
                                                : 0)));
    if (array->halted)
        json_object_set_new(array->snapshot, "error", text_json(array->fault.text));
    events_raise(array);
    twins_tell(array);
}
