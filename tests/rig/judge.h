/* Holds the writes and replies of `model->request` to the promises. A breach ends the process. */
#pragma once

#include "tests/rig/model.h"

void judge_write(struct model *model, const struct medium *medium, const struct request *request);
void judge_report(struct model *model, struct reply report);
/* For a job whose report reached nobody. */
void judge_interruption(struct model *model);
void judge_status(struct model *model, struct reply status);
