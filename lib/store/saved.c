#include "store/saved.h"

#include <time.h>

#define SET_SECONDS 3600

static void begin_set(struct array *array, const struct member *member, struct saved_set *set)
{
    time_t now = loop_wall(array->loop) / SECOND;
    struct tm parts;
    char date[16];

    *set = (struct saved_set){.time = now};
    memcpy(set->uuid, array->label->uuid, UUID_BYTES);
    memcpy(set->array, array->spec.name, sizeof set->array);
    memcpy(set->member, member->name, sizeof set->member);
    strftime(date, sizeof date, "%Y%m%d", gmtime_r(&now, &parts));
    snprintf(set->id, sizeof set->id, "%s-%s-%08x", member->name, date,
             (unsigned)loop_random(array->loop));
}

static int note_refusal(struct array *array, const struct member *member, const struct error *error)
{
    array->saved->unsaved = *error;
    array->saved->unsaved_column = member->index;
    return -1;
}

int saved_check_room(struct array *array, const struct member *member, uint64_t blocks,
                     struct error *error)
{
    struct saver *saver = array->env->saver;

    if (saver &&
        saver->check_room(saver, blocks * (array->label->block_size + EXTENT_HEAD_BYTES), error))
        return note_refusal(array, member, error);
    return 0;
}

static int keep(struct array *array, const struct member *member,
                const struct saved_extent *extents, unsigned count, struct error *error)
{
    struct saver *saver = array->env->saver;
    struct saved_set *set = &array->saved->sets[member->index];

    if (!set->id[0] ||
        (!array->saved->in_job && loop_wall(array->loop) / SECOND - set->time > SET_SECONDS))
        begin_set(array, member, set);
    if (saver->append(saver, set, extents, count, error))
        return note_refusal(array, member, error);
    if (array->view->online)
        memcpy(array->saved->last_healed[member->index], set->id, sizeof set->id);
    if (!set->bytes)
        array_event_with(array, EVENT_NOTICE, member,
                         advice_with(advise(array, ADVISE_PUT_BACK, member), set->id),
                         "what is overwritten on %s is saved in %s/%s", member->name, saver->folder,
                         set->id);
    for (unsigned i = 0; i < count; i++)
        set->bytes += extents[i].length;
    return 0;
}

int saved_keep(struct array *array, const struct member *member, const struct saved_extent *extents,
               unsigned count, struct error *error)
{
    if (!count || !array->env->saver)
        return 0;
    lock_take(array->loop, &array->saved->lock);

    int result = keep(array, member, extents, count, error);

    lock_give(&array->saved->lock);
    return result;
}

void saved_begin_tentative(struct array *array, const struct member *member, uint64_t size)
{
    struct saved_set *set = &array->saved->sets[member->index];

    lock_take(array->loop, &array->saved->lock);
    begin_set(array, member, set);
    set->size = size;
    set->tentative = true;
    lock_give(&array->saved->lock);
}

/* The set is durable already, so a failure only leaves old sets for the next save to remove. */
void saved_confirm(struct array *array, const struct member *member)
{
    struct saved_set *set = &array->saved->sets[member->index];
    struct error ignored;

    lock_take(array->loop, &array->saved->lock);
    set->tentative = false;
    if (set->bytes)
        array->env->saver->append(array->env->saver, set, NULL, 0, &ignored);
    lock_give(&array->saved->lock);
}

void saved_discard(struct array *array, const struct member *member)
{
    struct saved_set *set = &array->saved->sets[member->index];

    lock_take(array->loop, &array->saved->lock);
    if (set->id[0] && array->env->saver)
        array->env->saver->discard(array->env->saver, set);
    *set = (struct saved_set){0};
    lock_give(&array->saved->lock);
}

void saved_begin_anew(struct array *array)
{
    lock_take(array->loop, &array->saved->lock);
    memset(array->saved->sets, 0, sizeof array->saved->sets);
    array->saved->unsaved.text[0] = '\0';
    lock_give(&array->saved->lock);
}
