/* Forks and signals. */

#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

static iolog_logger *logger;
static iolog_reader *reader;
static bool is_done;

/* So that a fork finds the logger's locks held. */
static void *keep_busy(void *unused)
{
    SIZED(iolog_counters, counters);
    while (!__atomic_load_n(&is_done, __ATOMIC_RELAXED)) {
        OK(iolog_get_counters(logger, &counters));
        sched_yield();
    }
    return unused;
}

static void in_child(iolog_entry *open)
{
    iolog_entry entry;
    FAILS(start(logger, IOLOG_OP_FLUSH, 0, 0, &entry), ECHILD, "fork");
    FAILS(iolog_complete(logger, open, 0, NULL, 0), ECHILD, "fork");
    FAILS(iolog_abandon(open), ECHILD, "fork");
    FAILS(iolog_commit(logger), ECHILD, "fork");
    FAILS(iolog_destroy(logger), ECHILD, "fork");
    FAILS(iolog_peek_event(reader), ECHILD, "fork");
    FAILS(iolog_close(reader), ECHILD, "fork");
    iolog_logger *own = create("child.log", (iolog_options){0});
    flush(own);
    OK(iolog_destroy(own));
    /* So that no leak checker blames it for its parent's memory. */
    execl("/bin/true", "true", (char *)NULL);
    abort();
}

static void a_child_leaves_its_parents_log_alone(void)
{
    iolog_entry open;
    pthread_t busy;
    logger = create("parent.log", (iolog_options){0});
    reader = open_log("ops.log");
    OK(start(logger, IOLOG_OP_READ, 0, 1, &open));
    OK(pthread_create(&busy, NULL, keep_busy, NULL));
    for (int turn = 0; turn < 10; turn++) {
        int status;
        pid_t child = fork();
        if (child == 0)
            in_child(&open);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    __atomic_store_n(&is_done, true, __ATOMIC_RELAXED);
    OK(pthread_join(busy, NULL));
    OK(iolog_complete(logger, &open, 0, NULL, 0));
    OK(iolog_destroy(logger));
    OK(iolog_close(reader));
    CHECK(has_events("parent.log", "sc?") && has_events("child.log", "sc"));
}

/* As in a program with a signalfd. A thread that did not block it would end the process. */
static void the_writer_takes_no_signal(void)
{
    sigset_t wanted, before;
    int taken;
    iolog_logger *logger = create("signal.log", (iolog_options){0});
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    OK(pthread_sigmask(SIG_BLOCK, &wanted, &before));
    CHECK(!sigismember(&before, SIGUSR1));
    OK(kill(getpid(), SIGUSR1));
    usleep(100000);
    OK(sigwait(&wanted, &taken));
    OK(iolog_destroy(logger));
}

void test_process(void)
{
    a_child_leaves_its_parents_log_alone();
    the_writer_takes_no_signal();
}
