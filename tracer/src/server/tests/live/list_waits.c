/* Preloaded into postgres, this prints what its own functions call each wait event, and exits. */

#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

const char *pgstat_get_wait_event_type(unsigned info);
const char *pgstat_get_wait_event(unsigned info);

static void list(unsigned class)
{
    for (unsigned info = class << 24; info < (class << 24) + 1000; info++) {
        const char *type = pgstat_get_wait_event_type(info), *event = pgstat_get_wait_event(info);
        /* These stand in for a name: "???", "<unassigned:0>", "unknown wait event", "extension". */
        if (!type || !event || *type == '?' || strpbrk(event, "?< ") || !strcmp(event, "extension"))
            continue;
        dprintf(STDOUT_FILENO, "%08X %s %s\n", info, type, event);
        /* A class with one event may give its name to every number. */
        if (!strcmp(type, event))
            return;
    }
}

__attribute__((constructor)) static void list_all(void)
{
    /* Past a class's last event, a server that has not started may crash. So each class gets a process. */
    prctl(PR_SET_DUMPABLE, 0);
    for (unsigned class = 1; class < 32; class++) {
        if (fork() == 0) {
            list(class);
            _exit(0);
        }
        wait(NULL);
    }
    _exit(0);
}
