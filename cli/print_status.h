/* The reply to `status`, as text for people, and the parts of it that other replies share. */
#pragma once

#include <jansson.h>

void print_status(const json_t *reply);

/* Each of these ends its line. */
void print_geometry(const json_t *array);
void print_lost(const json_t *range);
void print_progress(const char *kind, const json_t *job);
void print_array_note(const json_t *note);
