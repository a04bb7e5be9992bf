/* The event hook's time limit, and its queue. */
#include "daemon/hook.h"

#include "tests/rig/unit.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATIENCE_MS 60000
#define FOLDER "/tmp/gpuraid-hook-XXXXXX"

static struct loop *loop;
static char folder[sizeof FOLDER], fifo[sizeof folder + 8];

static int set_up(void **state)
{
    *state = loop = loop_new(NULL);
    memcpy(folder, FOLDER, sizeof folder);
    if (!mkdtemp(folder))
        return -1;
    snprintf(fifo, sizeof fifo, "%s/fifo", folder);
    return mkfifo(fifo, 0600);
}

static int tear_down(void **state)
{
    loop_free(*state);
    return unlink(fifo) | rmdir(folder);
}

/* The hook and its child both hold the FIFO open, so it hangs up only when both are gone. On a slow
 * machine the limit can pass before there is a child, and then a longer one is tried. */
FIBER_TEST(a_hook_that_hangs_is_killed_with_its_children)
{
    struct hook_call call = {.program = "/bin/sh",
                             .event = "-c",
                             .array = "trap '' TERM; exec >$0; sleep 600 & echo; wait",
                             .member = fifo,
                             .time_limit = 100 * MILLISECOND};
    struct pollfd ending = {.fd = open(fifo, O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    struct error error;
    char byte;

    do {
        assert_true(call.time_limit < PATIENCE_MS * MILLISECOND);
        assert_int_equal(hook_try(loop, &call, &error), -1);
        assert_non_null(strstr(error.text, "/bin/sh was killed after"));
        call.time_limit *= 2;
    } while (read(ending.fd, &byte, 1) != 1);
    assert_int_equal(poll(&ending, 1, PATIENCE_MS), 1);
    assert_true(ending.revents & POLLHUP);
    close(ending.fd);
}

/* Each waits to open the FIFO until there is a reader, so none can end before all are started. */
FIBER_TEST(more_events_than_can_run_at_once_all_get_their_turn)
{
    struct hook_call call = {.program = "/bin/sh",
                             .event = "-c",
                             .array = "echo >$0",
                             .member = fifo,
                             .time_limit = HOOK_TIME_LIMIT};
    const unsigned count = MAX_RUNNING_HOOKS + 3;
    char byte;

    for (unsigned i = 0; i < count; i++)
        hook_run(&call);
    assert_int_equal(hook_failures(), 0);

    struct pollfd lines = {.fd = open(fifo, O_RDWR | O_CLOEXEC), .events = POLLIN};

    for (unsigned i = 0; i < count; i++) {
        assert_int_equal(poll(&lines, 1, PATIENCE_MS), 1);
        assert_int_equal(read(lines.fd, &byte, 1), 1);
    }
    hook_linger(loop);
    close(lines.fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_hook_that_hangs_is_killed_with_its_children),
        FIXTURE_TEST(more_events_than_can_run_at_once_all_get_their_turn),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
