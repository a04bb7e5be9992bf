/* Folders that only this user may use. These block, and return 0 or -errno. Any thread. */
#pragma once

#include <dirent.h>

/* Durably, with its parents. */
int folder_make(const char *path);
/* -EPERM if it is another user's. */
int folder_open(const char *path, DIR **folder);
