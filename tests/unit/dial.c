/* Which servers an attached volume takes connections from. nbdkit plays the daemon. */
#include "systemd/client/dial.h"

#include "daemon/nbd/wire.h"
#include "tests/rig/unit.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE (60 * SECOND)
#define A "aaaaaaaaaaaaaaaa"
#define B "bbbbbbbbbbbbbbbb"
#define C "cccccccccccccccc"
#define D "dddddddddddddddd"
#define FOLDER "/tmp/gpuraid-dial-XXXXXX"

static char folder[sizeof FOLDER];
static struct sockaddr_un address = {AF_UNIX, ""};
static int listener;
static pid_t server;
static struct identity identity;
static struct sockets sockets;
static struct error error;

static int set_up(void **state)
{
    (void)state;
    identity = (struct identity){0};
    memcpy(folder, FOLDER, sizeof folder);
    if (!mkdtemp(folder))
        return -1;
    snprintf(address.sun_path, sizeof address.sun_path, "%s/nbd", folder);
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    return bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8);
}

static void stop_server(void)
{
    sockets_close(&sockets);
    if (server && !kill(server, SIGKILL))
        waitpid(server, NULL, 0);
    server = 0;
}

static int tear_down(void **state)
{
    (void)state;
    stop_server();
    return close(listener) | unlink(address.sun_path) | rmdir(folder);
}

static int dial(int64_t patience, int interrupt)
{
    struct dial terms = {address.sun_path, "fast", 2, monotonic_now() + patience, interrupt};

    return dial_export(&terms, &identity, &sockets, &error);
}

/* The server gets the listening socket as the daemon does from systemd. */
static int dial_new_server(const char *description, const char *size)
{
    static const char script[] = "LISTEN_FDS=1 LISTEN_PID=$$ exec nbdkit --filter=exportname "
                                 "--log=null memory $1 \"exportdesc=fixed:$0\"";

    stop_server();
    server = fork();
    if (!server) {
        dup2(listener, 3);
        execl("/bin/sh", "sh", "-c", script, description, size, NULL);
        _exit(1);
    }
    return dial(PATIENCE, -1);
}

static void expect_refusal(int result, const char *words)
{
    assert_int_equal(result, -1);
    assert_int_equal(sockets.count, 0);
    assert_non_null(strstr(error.text, words));
}

static void each_socket_is_ready_for_a_request_and_gets_a_simple_reply(void **state)
{
    (void)state;
    assert_int_equal(dial_new_server("gpuraid 1 fast mounts=" A, "1M"), 0);
    assert_int_equal(sockets.count, 2);
    assert_int_equal(identity.bytes, 1 << 20);
    assert_true(identity.flags & NBD_FLAG_SEND_FLUSH);
    for (unsigned i = 0; i < sockets.count; i++) {
        uint8_t read_one_byte[28] = {[27] = 1}, reply[17];

        wire_put(read_one_byte, 4, NBD_REQUEST_MAGIC);
        assert_int_equal(fcntl(sockets.fd[i], F_SETFL, 0), 0);
        assert_int_equal(write(sockets.fd[i], read_one_byte, 28), 28);
        assert_int_equal(recv(sockets.fd[i], reply, sizeof reply, MSG_WAITALL), sizeof reply);
        assert_int_equal(wire_get(reply, 4), NBD_SIMPLE_REPLY_MAGIC);
    }
}

static void only_the_same_export_of_the_same_array_is_taken_again(void **state)
{
    (void)state;
    expect_refusal(dial_new_server("a disk", "2M"), "does not say which volume");
    assert_int_equal(dial_new_server("gpuraid 1 fast mounts=" A, "2M"), 0);
    expect_refusal(dial_new_server("gpuraid 2 fast mounts=" A, "2M"), "another volume");
    expect_refusal(dial_new_server("gpuraid 1 faster mounts=" A, "2M"), "another volume");
    expect_refusal(dial_new_server("gpuraid 1 fast mounts=" A, "1M"), "smaller");
    assert_int_equal(dial_new_server("gpuraid 1 fast mounts=" A, "3M"), 0);
    expect_refusal(dial_new_server("gpuraid 1 fast mounts=" A, "2M"), "smaller");
}

static void a_volume_that_others_may_have_changed_is_refused_for_good(void **state)
{
    (void)state;
    expect_refusal(dial_new_server("gpuraid 1 fast", "1M"), "does not say which volume");
    assert_int_equal(dial_new_server("gpuraid 1 fast mounts=" A, "1M"), 0);
    assert_int_equal(dial_new_server("gpuraid 1 fast mounts=" C "," B "," A, "1M"), 0);
    expect_refusal(dial_new_server("gpuraid 2 fast mounts=" D, "1M"), "another volume");
    assert_false(identity.superseded);
    expect_refusal(dial_new_server("gpuraid 1 fast mounts=" D "," B "," A, "1M"), "changed");
    assert_true(identity.superseded);
}

static void a_socket_that_nobody_serves_is_left_at_the_deadline_or_a_signal(void **state)
{
    int64_t start = monotonic_now();
    int readable = open("/dev/null", O_RDONLY);

    (void)state;
    expect_refusal(dial(20 * MILLISECOND, -1), "does not answer");
    expect_refusal(dial(PATIENCE, readable), "does not answer");
    assert_in_range(monotonic_now() - start, 20 * MILLISECOND, PATIENCE);
    close(readable);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(each_socket_is_ready_for_a_request_and_gets_a_simple_reply),
        FIXTURE_TEST(only_the_same_export_of_the_same_array_is_taken_again),
        FIXTURE_TEST(a_volume_that_others_may_have_changed_is_refused_for_good),
        FIXTURE_TEST(a_socket_that_nobody_serves_is_left_at_the_deadline_or_a_signal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
