#include "job/request.h"

const char *job_word(enum job_kind kind)
{
    static const char *const words[] = {
        [JOB_NONE] = "none",         [JOB_SYNC] = "sync",       [JOB_SCRUB] = "scrub",
        [JOB_REBUILD] = "rebuild",   [JOB_DIFF] = "diff",       [JOB_CREATE] = "create",
        [JOB_FAIL] = "fail",         [JOB_DESTROY] = "destroy", [JOB_ADD_SPARE] = "add-spare",
        [JOB_PUT_BACK] = "put-back", [JOB_RELEASE] = "release", [JOB_REPLACE] = "replace",
        [JOB_GROW] = "grow",         [JOB_RETIRE] = "retire",
    };

    return words[kind];
}
