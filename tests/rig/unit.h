/* cmocka, and tests that may wait. */
#pragma once

#include "runtime/loop.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Defines a test whose body runs as a fiber, on the loop that its set-up left in `*state`. */
#define FIBER_TEST(name)                                                                           \
    static void name##_body(void *unused);                                                         \
    static void name(void **state)                                                                 \
    {                                                                                              \
        loop_run(*state, name##_body, NULL);                                                       \
    }                                                                                              \
    static void name##_body(__attribute__((unused)) void *unused)

/* Lists a test that runs between the file's own set_up() and tear_down(). */
#define FIXTURE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
