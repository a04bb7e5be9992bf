/* The model's `replace`: a key names a new disk, and the member moves there or stays. */
#pragma once

#include "tests/rig/model.h"

/* Does nothing unless every member is in service. Returns true if the member still waits. */
bool replacement_try(struct model *model, unsigned column);
/* Finishes the move with no fault, or gives the key its old path again. */
void replacement_settle(struct model *model, unsigned column);
/* Before a status is judged: follows a member that has moved. */
void replacement_see(struct model *model, struct reply status);
