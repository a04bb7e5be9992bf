#include "membership/calm.h"

#include "membership/private.h"

bool array_is_calm(const struct array *array)
{
    const struct membership *membership = array->membership;

    if (!array->view->online || array->view->suspended || array->view->read_only ||
        array->layout->bare_data || array->label->widening.stage || membership->generation_owed ||
        membership->lease.held)
        return false;
    FOR_EACH_MEMBER (array, member)
        if (member->state != MEMBER_OK || !member->serving || !member->active || member->slow ||
            member->metadev != member->disk || !disk_takes_shards(member->disk))
            return false;
    return true;
}
