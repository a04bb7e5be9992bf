#include "array/state.h"

#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

int array_halt(struct array *array, enum outcome outcome, const char *format, ...)
{
    va_list args;

    if (array->halted)
        return -1;
    va_start(args, format);
    vsnprintf(array->fault.text, sizeof array->fault.text, format, args);
    va_end(args);
    array->fault.outcome = outcome;
    array->halted = true;
    return -1;
}

void array_event(struct array *array, enum event event, const struct member *member,
                 const char *format, ...)
{
    char text[sizeof array->fault.text];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    log_line(event == EVENT_JOB_FINISHED ? LOG_INFO
             : event == EVENT_DATA_LOST  ? LOG_ERR
                                         : LOG_WARNING,
             "%s: %s", array->spec.name, text);
    if (array->env->event)
        array->env->event(array->env->arg, event, array->spec.name, member ? member->name : NULL,
                          text);
}

void array_enter(struct array *array)
{
    array->callers++;
}

void array_leave(struct array *array)
{
    array->callers--;
    loop_wake(&array->changed);
}

void batch_seen(struct array *array, uint64_t batch)
{
    array->batch = MAX(array->batch, batch);
}

/* A generation's numbers start at generation x 2^32. That alone does not make them new, since a
 * long run can have used up those of later generations. */
uint64_t next_batch(struct array *array)
{
    const struct label *label = array->label;

    batch_seen(array, MAX(label->retired, label->suspect_after));
    array->batch = MAX(array->batch, label->generation << 32) + 1 + array->env->tuning.batch_gap;
    return array->batch;
}
