/* An array's status, statistics and jobs, as the manual describes them. Loop thread only. */
#pragma once

#include "supervisor/supervisor.h"

#include <jansson.h>

struct job;
struct protection_status;
struct range_list;
struct saved_list;

/* After a new look at the members: see supervisor_refresh(). Waits. */
json_t *status_json(struct supervisor *supervisor, int64_t patience, enum outcome *outcome);

/* The rest does not wait, and touches no member. */
json_t *stats_json(struct supervisor *supervisor);
/* The running job as {"kind", "state", "done_bytes", "total_bytes", "scheduled", "rate",
 * "seconds_left"}, or JSON null. */
json_t *progress_json(struct supervisor *supervisor);
/* Its result if it has ended, with "error" if it was refused or failed; else its progress. */
json_t *job_json(const struct job *job, enum outcome *outcome);

/* Parts of those. The first is JSON null for NULL. */
json_t *uuid_json(const uint8_t *uuid);
/* [{"member", "offset", "length"}] */
json_t *ranges_json(const struct range_list *list);
/* [{"id", "array", "member", "time", "bytes", "path"}], of the array `only` unless that is NULL. */
json_t *saved_json(const struct saved_list *list, const char *folder, const char *only);
/* Which members are write-protected and how to lift that, and which should be and why they are not.
 */
json_t *protection_notes(const struct protection_status *status, const char *array);
/* Of an array that is being created: which members will be. */
json_t *protection_forecast(const struct protection_status *status, const char *array);
