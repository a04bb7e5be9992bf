#include "policy/mismatch.h"

#include "policy/online.h"
#include "policy/snapshot.h"

const struct mismatch_policy *mismatch_policy(const struct array *array)
{
    static const struct mismatch_policy snapshot = {snapshot_resolve, snapshot_record};
    static const struct mismatch_policy online = {online_resolve, online_record};

    return array->view->online ? &online : &snapshot;
}
