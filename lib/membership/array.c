#include "membership/array.h"

#include "membership/counters.h"
#include "membership/lease.h"
#include "membership/listed.h"
#include "membership/private.h"

#include <strings.h>
#include <xxhash.h>

static char *copy_path(const char *path)
{
    return path ? must(strdup(path)) : NULL;
}

static struct array_spec copy_spec(const struct array_spec *spec)
{
    struct array_spec copy = *spec;

    for (unsigned c = 0; c < spec->k + spec->m + spec->spares; c++)
        copy.path[c] = copy_path(spec->path[c]);
    for (unsigned r = 0; r < spec->m; r++) {
        copy.meta[r] = copy_path(spec->meta[r]);
        copy.meta_copy[r] = copy_path(spec->meta_copy[r]);
    }
    return copy;
}

static void free_spec(const struct array_spec *spec)
{
    for (unsigned c = 0; c < spec->k + spec->m + spec->spares; c++)
        free(spec->path[c]);
    for (unsigned r = 0; r < spec->m; r++) {
        free(spec->meta[r]);
        free(spec->meta_copy[r]);
    }
}

void array_reset(struct array *array)
{
    struct membership *own = array->membership;
    struct view *view = &own->view;

    assert(!view->online);
    mirrors_unlink(array);
    for (unsigned c = 0; c < array->paths; c++) {
        struct member *member = (struct member *)&array->members[c];

        *member = (struct member){.index = c, .holds = -1};
        member_attach(array, member, c);
    }
    free(own_label(array));
    array->label = NULL;
    view->suspended = view->locked_out = view->lacks_quorum = false;
    view->writing = view->dropped = view->label_dirty = false;
    view->read_only = 0;
    own->tokens_owed = own->agreed_metadevs = 0;
    own->generation_owed = false;
    own->labels_agree = true;
}

static void take_spec(struct array *array, const struct array_spec *spec)
{
    struct membership *own = array->membership;
    struct disk_counters *counters = array->counters->disks;
    struct io *io = &array->env->io;

    array->spec = *spec;
    array->layout = layout_of(spec->layout);
    array->k = spec->k;
    array->m = spec->m;
    array->columns = spec->k + spec->m;
    array->first_metadev = array->layout->bare_data ? spec->k : 0;
    array->paths = array->columns + spec->spares;
    memset(own->metas, 0, sizeof own->metas);
    memset(own->formers, 0, sizeof own->formers);
    memset(own->troubles, 0, sizeof own->troubles);
    for (unsigned c = 0; c < array->paths; c++)
        own->disks[c] = own->configured[c] = disk_new(io, spec->path[c], &counters[c]);
    own->mirrors = NEW(struct mirror, array->m);
    for (unsigned r = 0; r < array->m; r++) {
        if (spec->meta[r])
            own->metas[r] = disk_new(io, spec->meta[r], &counters[spec->k + r]);
        if (spec->meta_copy[r])
            own->mirrors[r].disk = disk_new(io, spec->meta_copy[r], NULL);
    }
    array->members = NEW(struct member, array->paths);
    array->zeros = NEW(uint8_t, spec->block_size);
    array->zero_sum = XXH3_64bits(array->zeros, spec->block_size);
    array_reset(array);
}

static void drop_spec(const struct array *array, const struct membership *own)
{
    for (unsigned c = 0; c < array->paths; c++) {
        disk_free(own->configured[c]);
        disk_free(own->formers[c]);
    }
    for (unsigned r = 0; r < array->m; r++) {
        disk_free(own->metas[r]);
        disk_free(own->mirrors[r].disk);
    }
    free(own->mirrors);
    free((struct member *)array->members);
    free(array->zeros);
}

struct array *array_new(struct array_env *env, const struct array_spec *spec)
{
    struct array *array = NEW(struct array, 1);

    array->env = env;
    array->loop = env->io.loop;
    array->counters = NEW(struct array_counters, 1);
    array->membership = NEW(struct membership, 1);
    array->view = own_view(array);
    array->listed = copy_spec(spec);
    take_spec(array, &array->listed);
    return array;
}

void array_free(struct array *array)
{
    lease_release(array);
    array_reset(array);
    drop_spec(array, array->membership);
    free_spec(&array->listed);
    free(array->membership);
    free(array->counters);
    free(array);
}

/* Closing a disk waits, and others may look at the array meanwhile, so the new members come
 * first. */
static void change_members(struct array *array, const struct array_spec *spec)
{
    struct array old = *array;
    struct membership old_own = *array->membership;

    take_spec(array, spec);
    drop_spec(&old, &old_own);
}

void array_replace_spec(struct array *array, const struct array_spec *spec)
{
    struct array_spec old = array->listed;

    lease_pause(array);
    array->listed = copy_spec(spec);
    array_forget(array);
    change_members(array, &array->listed);
    free_spec(&old);
}

void array_fit(struct array *array, const struct label *label)
{
    lease_pause(array);

    struct array_spec spec = label ? spec_within(&array->listed, label) : array->listed;

    if (!spec_same_members(&array->spec, &spec))
        change_members(array, &spec);
}

void array_forget(struct array *array)
{
    own_view(array)->known = false;
}

void array_note_job_start(struct array *array)
{
    own_view(array)->dropped = false;
}

struct waiters *array_watchers(struct array *array)
{
    return &array->membership->watchers;
}

void view_announce(struct array *array)
{
    own_view(array)->epoch++;
    loop_wake(array_watchers(array));
}

int array_halt(struct array *array, enum outcome outcome, const char *format, ...)
{
    struct view *view = own_view(array);
    va_list args;

    if (view->suspended)
        return -1;
    va_start(args, format);
    error_vadvise(&view->fault, NO_ADVICE, format, args);
    va_end(args);
    view->fault.outcome = outcome;
    view->suspended = true;
    return -1;
}

int array_halt_with(struct array *array, struct advice advice, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (!array->view->suspended)
        error_vadvise(&own_view(array)->fault, advice, format, args);
    va_end(args);
    own_view(array)->suspended = true;
    return -1;
}

struct advice advise(const struct array *array, enum advice_kind kind, const struct member *member)
{
    struct advice advice = {.kind = kind};

    snprintf(advice.array, sizeof advice.array, "%s", array->spec.name);
    snprintf(advice.member, sizeof advice.member, "%s", member ? member->name : "");
    return advice;
}

void array_event_with(struct array *array, enum event event, const struct member *member,
                      struct advice advice, const char *format, ...)
{
    struct error message;
    va_list args;

    va_start(args, format);
    error_vadvise(&message, advice, format, args);
    va_end(args);
    array->env->event(array->env->arg, event, array->spec.name, member ? member->name : NULL,
                      &message);
}

int array_path_of(const struct array *array, const char *member)
{
    FOR_EACH_PATH (array, each)
        if (strcasecmp(each->name, member) == 0 && *each->disk->path)
            return (int)each->path;
    return -1;
}

void txn_seen(struct array *array, uint64_t txn)
{
    array->membership->txn = MAX(array->membership->txn, txn);
}

/* A generation's numbers start at generation x 2^32. That alone does not make them new, since a
 * long run can have used up those of later generations. */
uint64_t next_txn(struct array *array)
{
    const struct label *label = array->label;

    txn_seen(array, MAX(label->retired, label->suspect_after));
    array->membership->txn =
        MAX(array->membership->txn, label->generation << 32) + 1 + array->env->tuning.txn_gap;
    return array->membership->txn;
}
