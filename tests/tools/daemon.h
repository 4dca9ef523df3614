/* A real ebbtraind in the test's folder, with "state", "socket" and the sensor tree "board". */
#ifndef TESTS_TOOLS_DAEMON_H
#define TESTS_TOOLS_DAEMON_H

#include "tests/tools/command.h"
#include "tests/tools/files.h"

#define MODEL "fixtures/regressor/model.onnx"
#define DATA "fixtures/regressor/data.npz"
#define QUICKLY " --threads 1 --search off --tile 1M"
#define SMALL_JOB MODEL " --data " DATA QUICKLY

/* Looks every few milliseconds, and ends the test if it takes absurdly long. */
#define EVENTUALLY(condition)                                                                      \
    for (int looks = 0; !(condition); looks++)                                                     \
    daemon_dawdle(looks, __FILE__, __LINE__, #condition)
void daemon_dawdle(int looks, const char *file, int line, const char *condition);

/* `settings` are the configuration's members, with ' for ", and @ for the test's folder. */
void daemon_configure(const char *settings);

/* The first stops an earlier daemon, empties its state and cools the board. Both wait for it. */
pid_t daemon_start(const char *settings);
pid_t daemon_restart(void);

/* After SIGTERM it must exit with 0. */
void daemon_stop(int signal);

/* Between these it sees nothing, however long the test takes to change a watched folder. */
void daemon_freeze(void);
void daemon_thaw(void);

void board_set_celsius(int celsius);

/* Connects as `user`, for which the test must be root, or with -1 as itself. -1 if refused. */
int daemon_connect(uid_t user);

/* Writes ' as ". */
void daemon_send(int socket, const char *format, ...) PRINTF_LIKE(2);

/* What these return lasts until the next of them is called. A closed connection gives NULL. */
const json_t *daemon_receive(int socket);
const json_t *daemon_ask(uid_t user, const char *format, ...) PRINTF_LIKE(2); /* adds the version */
const json_t *job_now(int id);

bool job_has(int id, const char *key, const char *text);
double job_figure(int id, const char *key);

/* The reply is a refusal whose message holds `words`. */
#define CHECK_DENIED(reply, words) check_denied(reply, words, __FILE__, __LINE__)
void check_denied(const json_t *reply, const char *words, const char *file, int line);

/* Runs `ebbtrain job submit`, and returns the id. */
int submit(const char *arguments);

void write_text(const char *path, const char *text);
void copy_file(const char *from, const char *to);
bool file_has(const char *path, const char *words);

#endif
