#include "array/status.h"

#include "array/events.h"
#include "array/health.h"
#include "array/identify.h"
#include "array/member.h"
#include "array/tally.h"
#include "base/fields.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <uuid/uuid.h>

/* The array's condition, and the one thing to do next. */
struct verdict {
    const char *state;
    enum outcome outcome;
    char advice[sizeof((struct error *)0)->text];
};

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

static bool is_damaged(const struct array *array, const struct member *member)
{
    return array->tally.damaged[member->column] || member_is_unreliable(array, member) ||
           entry_of(array, member)->flags & ENTRY_BAD_RECORDS;
}

/* A block device cannot be known to have changed until it is read. */
static bool is_changed(const struct array *array, const struct member *member)
{
    if (!is_data(array, member) || member->state != MEMBER_OK || array->label->live)
        return false;
    if (member->disk->info.is_file)
        return member->stamp.size != entry_of(array, member)->stamp.size ||
               member->stamp.mtime != entry_of(array, member)->stamp.mtime;
    return member->stamp.size < entry_of(array, member)->size ||
           entry_of(array, member)->flags & ENTRY_ACCEPTED;
}

static bool is_shrunk(const struct array *array, const struct member *member)
{
    return is_changed(array, member) && array->label->recorded_rows &&
           member->stamp.size < entry_of(array, member)->size;
}

/* chmod and mv move ctime alone, but so does an edit whose mtime is put back. */
static bool is_touched(const struct array *array, const struct member *member)
{
    return is_data(array, member) && member->state == MEMBER_OK && member->disk->info.is_file &&
           member->trust == TRUST_UNKNOWN && !array->label->live && array->label->recorded_rows &&
           !is_changed(array, member);
}

/* What a scrub has read proves nothing here, since the writer may have written after it. */
static bool had_writer(const struct array *array, const struct member *member)
{
    return is_touched(array, member) && entry_of(array, member)->stamp.ctime == DOUBTED_CTIME;
}

static bool is_touched_since_scrub(const struct array *array, const struct member *member)
{
    return is_touched(array, member) && member->stamp.ctime / SECOND > array->label->last_scrub;
}

/* A rebuild renews the stamp, unless parity was read-only. Then it has not recorded what it lost
 * either. A device's number and path can each change at a reboot, but its serial number cannot. */
static bool is_another_device(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    if (!is_data(array, member) || member->state != MEMBER_OK || member->disk->info.is_file ||
        entry->stamp.mtime || array->spec.export || array->label->live)
        return false;
    if (entry->stamp.birth && member->stamp.birth)
        return entry->stamp.birth != member->stamp.birth;
    return entry->stamp.inode != member->stamp.inode &&
           strcmp(entry->path, member->disk->path) != 0;
}

/* Samples are few, so they speak only of a change to most of a member. */
static bool seems_overwritten(const struct array *array, const struct member *member)
{
    return is_data(array, member) && member->state == MEMBER_OK && !array->label->live &&
           member->samples_differing * 100 > member->samples * MAX(array->spec.max_change, 50U);
}

static bool is_never_synced(const struct array *array)
{
    return !array->label->last_sync && !is_striped(array);
}

static bool is_unknown(const struct array *array, const struct member *member)
{
    return array->tally.unknown[member->column] > 0;
}

static bool is_out(const struct array *array, const struct member *member)
{
    (void)array;
    return member_is_out(member);
}

static bool is_data_out(const struct array *array, const struct member *member)
{
    return is_data(array, member) && member_is_out(member);
}

static bool is_rewritten(const struct array *array, const struct member *member)
{
    (void)array;
    return member->rewritten && !member_is_out(member);
}

static const struct member *first(const struct array *array,
                                  bool (*test)(const struct array *, const struct member *))
{
    FOR_EACH_MEMBER (array, member)
        if (test(array, member))
            return member;
    return NULL;
}

#define CONCLUDE(verdict, word, code, ...)                                                         \
    ((verdict)->state = (word), (verdict)->outcome = (code),                                       \
     snprintf((verdict)->advice, sizeof(verdict)->advice, __VA_ARGS__))

#define KEEP_OR_UNDO(array, member, what)                                                          \
    "%s has %s: to keep that, run gpuraid sync %s --changed %s; to undo it, run "                  \
    "gpuraid rebuild %s --wipe %s",                                                                \
        member, what, array, member, array, member

static bool is_gone(const struct array *array, const struct member *member)
{
    return is_out(array, member) && !member->readable;
}

static bool is_stranger(const struct array *array, const struct member *member)
{
    return members_out(array) > array->m && member->state == MEMBER_FOREIGN &&
           is_out(array, member);
}

static bool lacks_home(const struct array *array, const struct member *member)
{
    return !is_data(array, member) && member->state == MEMBER_MISSING && !member->blank;
}

static bool is_device_path(const char *path)
{
    return starts_with(path, "/dev/") && !starts_with(path, "/dev/shm/");
}

/* `create` makes an absent file, so only an absent device shows that the array is not just new. */
static void judge_unlabelled(const struct array *array, struct verdict *verdict)
{
    const struct member *absent = first(array, lacks_home);
    bool vanished = array->known;

    FOR_EACH_MEMBER (array, member)
        vanished |=
            member->state == MEMBER_FAILED ||
            (is_data(array, member) && member->state != MEMBER_OK) ||
            (!member->readable && (is_striped(array) || is_device_path(member->disk->path)));
    if (vanished)
        CONCLUDE(verdict, "failed", OUTCOME_FAILED,
                 "no label of %s is within reach; reconnect its members, or if all its parity is "
                 "gone for good, run gpuraid create %s",
                 array->spec.name, array->word);
    else if (absent)
        CONCLUDE(verdict, "new", OUTCOME_UNSYNCED,
                 "run gpuraid create %s, unless it has been created before: then mount or "
                 "reconnect what holds %s",
                 array->word, absent->name);
    else
        CONCLUDE(verdict, "new", OUTCOME_UNSYNCED, "run gpuraid create %s", array->word);
}

static void judge_out(const struct array *array, const struct member *member,
                      struct verdict *verdict)
{
    const char *name = array->word;
    struct error swap;

    if (members_out(array) > array->m && only_half_built_are_absent(array) && !is_striped(array) &&
        !array->label->live && !array->label->map_bytes)
        CONCLUDE(verdict, "failed", OUTCOME_FAILED,
                 "%u members are out and parity covers %u; run gpuraid rebuild %s to restore what "
                 "can be",
                 members_out(array), array->m, name);
    else if (members_out(array) > array->m)
        CONCLUDE(verdict, "failed", OUTCOME_FAILED,
                 "%u members are out and parity covers %u; reconnect them, starting with %s",
                 members_out(array), array->m, member->name);
    else if (!member->readable)
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "reconnect %s, or replace it and run gpuraid rebuild %s", member->name, name);
    else if (member->encloses)
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, "check the path of %s, since it %s",
                 member->name, member->detail);
    else if (member_is_occupied(array, member))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, OCCUPIED_ADVICE(name, member->name));
    else if (member->retired && !spare_for_move(array))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s has been replaced before: put a new disk there and run gpuraid rebuild %s, or "
                 "to use it again, run gpuraid add-spare %s %s",
                 member->name, name, name, member->name);
    else if (member->state == MEMBER_FOREIGN && !member->blank)
        CONCLUDE(
            verdict, "degraded", OUTCOME_DEGRADED,
            "check what is at the path of %s; to overwrite it, run gpuraid rebuild %s --wipe %s",
            member->name, name, member->name);
    else
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, "run gpuraid rebuild %s", name);
    if (refuse_swaps(array, &swap))
        snprintf(verdict->advice, sizeof verdict->advice, "%s", swap.text);
}

/* Naming a member also undoes its edits, so that is advised only where nothing else works. */
static void advise_repair(const struct array *array, const struct member *member,
                          struct verdict *verdict)
{
    const char *name = array->word;

    if (is_data(array, member) && member->trust != TRUST_CLEAN &&
        array->tally.unreadable[member->column])
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s has unreadable blocks: take in any edits with gpuraid sync %s --changed %s, "
                 "and only then run gpuraid scrub %s --repair %s",
                 member->name, name, member->name, name, member->name);
    else
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, "run gpuraid scrub %s --repair", name);
}

/* A spare is filled while the failing member still serves. */
static void advise_replacement(const struct array *array, const struct member *member,
                               struct verdict *verdict)
{
    const char *name = array->word;
    const struct member *vacant = NULL;

    FOR_EACH_STANDBY (array, standby)
        vacant = !vacant && standby->blank ? standby : vacant;
    if (spare_for_move(array))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s is failing; run gpuraid rebuild %s to move it to a spare", member->name, name);
    else if (vacant)
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s is failing; run gpuraid rebuild %s %s %s", member->name, name, member->name,
                 vacant->name);
    else if (is_striped(array))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s is failing: list a new disk as spare%u, run gpuraid reload, and then run "
                 "gpuraid add-spare %s spare%u",
                 member->name, array->spec.spares + 1, name, array->spec.spares + 1);
    else
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s is failing: replace its disk, and run gpuraid rebuild %s", member->name, name);
}

static bool has_lost(const struct array *array, const struct member *member)
{
    return is_data(array, member) && array->tally.lost[member->column].count;
}

static bool lacks_room(const struct array *array, const struct member *member)
{
    return array->unsaved.text[0] && member->column == array->unsaved_column &&
           (is_damaged(array, member) || is_unknown(array, member));
}

static bool is_partly_covered(const struct array *array, const struct member *member)
{
    return is_data(array, member) && member->state == MEMBER_OK && !member->disk->info.is_file &&
           member->stamp.size > entry_of(array, member)->size;
}

static void judge_labelled(const struct array *array, struct verdict *verdict)
{
    const char *name = array->word;
    const struct member *member;

    if ((member = first(array, is_gone) ?: first(array, is_stranger) ?: first(array, is_out))) {
        judge_out(array, member, verdict);
    } else if (tally_lost_bytes(array, &array->tally) && (is_striped(array) || array->volume)) {
        CONCLUDE(verdict, "degraded", OUTCOME_LOST,
                 "write the lost ranges anew, through the export");
    } else if ((member = first(array, has_lost))) {
        CONCLUDE(verdict, "degraded", OUTCOME_LOST,
                 "if a member has come back, run gpuraid scrub %s --repair. Restore what is still "
                 "lost from a backup, then run gpuraid sync %s --changed %s; add --accept-lost to "
                 "keep those ranges as they are",
                 name, name, member->name);
    } else if ((member = first(array, is_rewritten)) && member->state != MEMBER_OK) {
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 KEEP_OR_UNDO(name, member->name, "been rewritten"));
    } else if ((member = first(array, lacks_room))) {
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "a repair of %s cannot save what it would overwrite: %.2000s. Then repeat the "
                 "repair",
                 member->name, array->unsaved.text);
    } else if ((member = first(array, is_unknown))) {
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, UNKNOWN_ADVICE(name, member->name));
    } else if ((member = first(array, member_is_failing))) {
        advise_replacement(array, member, verdict);
    } else if ((member = first(array, is_damaged))) {
        advise_repair(array, member, verdict);
    } else if ((member = first(array, is_rewritten))) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 KEEP_OR_UNDO(name, member->name, "been rewritten"));
    } else if ((member = first(array, is_shrunk))) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED, KEEP_OR_UNDO(name, member->name, "shrunk"));
    } else if (first(array, is_changed) || array->tally.unsynced_rows || is_never_synced(array) ||
               array->logged || array->label->suspect_after) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED, "run gpuraid sync %s", name);
    } else if ((member = first(array, is_partly_covered)) && array->spec.export) {
        CONCLUDE(verdict, "healthy", OUTCOME_OK,
                 "only the first %" PRIu64
                 " bytes of %s are protected and exported; to use the rest, set export = no, run "
                 "gpuraid reload, and run gpuraid sync %s --changed %s",
                 entry_of(array, member)->size, member->name, name, member->name);
    } else if ((member = first(array, is_partly_covered))) {
        CONCLUDE(verdict, "healthy", OUTCOME_OK,
                 PARTLY_COVERED(name, member->name, entry_of(array, member)->size));
    } else {
        *verdict = (struct verdict){.state = "healthy", .outcome = OUTCOME_OK};
    }
    if (array->read_only && !first(array, is_data_out))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, READ_ONLY_ADVICE(array));
    if (verdict->outcome != OUTCOME_FAILED && tally_lost_bytes(array, &array->tally))
        verdict->outcome = OUTCOME_LOST;
}

/* What no job has confirmed, and so only `status` ends with. A sync that a guard stops, or will
 * stop, does not come right by itself as an ordinary edit does. */
static void add_suspicions(const struct array *array, struct verdict *verdict)
{
    const char *name = array->word;
    const struct member *member;

    if (verdict->outcome != OUTCOME_OK && verdict->outcome != OUTCOME_UNSYNCED)
        return;
    if (first(array, is_shrunk) || (first(array, is_rewritten) && array->spec.max_change < 100))
        verdict->outcome = OUTCOME_DEGRADED;
    else if (array->refusal.text[0])
        CONCLUDE(verdict, "unsynced", OUTCOME_DEGRADED, "the last sync was refused: %.4000s",
                 array->refusal.text);
    else if ((member = first(array, seems_overwritten)) &&
             !(entry_of(array, member)->flags & ENTRY_ACCEPTED))
        CONCLUDE(verdict, "unsynced", OUTCOME_DEGRADED,
                 KEEP_OR_UNDO(name, member->name, "changed in most of its samples"));
    else if (verdict->outcome == OUTCOME_OK && (member = first(array, had_writer)))
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 "once nothing has %s open for writing, run gpuraid sync %s", member->name, name);
    else if (verdict->outcome == OUTCOME_OK && (member = first(array, is_another_device)))
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 "%s is not the disk of the last sync; run gpuraid sync %s to compare it",
                 member->name, name);
    else if (verdict->outcome == OUTCOME_OK && first(array, is_touched_since_scrub))
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED, "run gpuraid sync %s", name);
}

/* Which rows an edit touched is not known before a sync, so each edited member counts as one. */
static unsigned tolerates(const struct array *array)
{
    unsigned lacking = MAX(array->tally.worst_row, members_out(array) + members_unreliable(array));

    if (!array->label || is_never_synced(array))
        return 0;
    FOR_EACH_DATA (array, member)
        lacking += is_changed(array, member) || is_rewritten(array, member);
    return array->m - MIN(lacking, array->m);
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
    if (is_damaged(array, member) || has_lost(array, member))
        return "damaged";
    return is_changed(array, member) || is_unknown(array, member) ? "changed" : "ok";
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
    if (is_shrunk(array, member))
        return json_string("has shrunk");
    if (entry_of(array, member)->flags & ENTRY_BAD_RECORDS)
        return json_string("some copies of the records are damaged");
    if (is_partly_covered(array, member))
        return json_sprintf("only its first %" PRIu64 " bytes are protected",
                            entry_of(array, member)->size);
    if (seems_overwritten(array, member))
        return json_sprintf("%u of %u sampled blocks differ", member->samples_differing,
                            member->samples);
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

static json_t *member_json(const struct array *array, const struct member *member)
{
    const struct label *label = array->label;
    bool data = is_data(array, member);
    bool standby = member->column >= array->columns;
    unsigned column = standby ? 0 : member->column;
    uint64_t size = member->readable ? member->disk->info.stamp.size : 0;

    if (label && data && member->state != MEMBER_OK)
        size = entry_of(array, member)->size;
    return json_pack("{ss so ss sI ss sI so so sI}", "name", member->name, "path",
                     text_json(member->disk->path), "role", role_word(array, member), "data_offset",
                     (json_int_t)(label ? geometry_data_offset(label, column) : 0), "state",
                     member_state_word(array, member), "size", (json_int_t)size, "meta",
                     data || member->home == member->disk ? json_null()
                                                          : text_json(member->home->path),
                     "detail", detail_json(array, member), "damaged_blocks",
                     (json_int_t)(standby ? 0 : array->tally.damaged[column]));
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

    return json_pack(
        "{so so ss si si si so so ss si so so so}", "name", text_json(array->spec.name), "uuid",
        uuid_json(label), "layout", layout_word(array->spec.layout), "data", (int)array->k,
        "parity", (int)array->m, "block_size", (int)array->spec.block_size, "last_sync",
        time_json(label ? label->last_sync : 0), "last_scrub",
        time_json(label ? label->last_scrub : 0), "state", verdict->state, "tolerates",
        (int)tolerates(array), "members", members, "lost", lost_json(array, array->tally.lost),
        "advice", verdict->advice[0] ? text_json(verdict->advice) : json_null());
}

json_t *status_unknown(const struct array *array)
{
    struct verdict verdict = {.state = "failed"};
    json_t *status = array_json(array, &verdict);
    json_t *member;
    size_t i;

    json_array_foreach (json_object_get(status, "members"), i, member)
        json_object_set_new(member, "state", json_string("missing"));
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

    if (array->label)
        judge_labelled(array, &verdict);
    else
        judge_unlabelled(array, &verdict);
    /* Another process's lock says nothing against an array, unless this one should serve it. */
    if (array->halted && array->label && array->locked_out && !array->served)
        snprintf(verdict.advice, sizeof verdict.advice, "%s", array->fault.text);
    else if (array->halted)
        CONCLUDE(&verdict, "failed", array->fault.outcome, "%s", array->fault.text);
    array->outcome = verdict.outcome;
    if (array->label)
        add_suspicions(array, &verdict);
    array->status_outcome = verdict.outcome;
    json_decref(array->snapshot);
    array->snapshot = array_json(array, &verdict);
    json_object_set_new(
        array->snapshot, "sync_blocked",
        json_boolean(verdict.outcome == OUTCOME_DEGRADED && array->outcome != OUTCOME_DEGRADED));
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
}
