#include "tests/tools/daemon.h"

#include "tests/support/tree.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_LOOKS 24000
#define LOOK_MILLISECONDS 5

static pid_t daemon_pid;
static json_t *latest_reply;

void write_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

void copy_file(const char *from, const char *to)
{
    size_t bytes;
    char *contents = read_file(from, &bytes);
    write_file(to, contents, bytes);
    free(contents);
}

bool file_has(const char *path, const char *words)
{
    char *text = exists(path) ? read_file(path, NULL) : NULL;
    bool has = text && strstr(text, words);
    free(text);
    return has;
}

void daemon_dawdle(int looks, const char *file, int line, const char *condition)
{
    if (looks == MOST_LOOKS) {
        char *log = read_file("daemon.log", NULL);
        fputs(log, stderr);
        free(log);
        test_stop(file, line, condition);
    }
    poll(NULL, 0, LOOK_MILLISECONDS);
}

/* ---- The process ---- */

void daemon_configure(const char *settings)
{
    enter_test_folder();
    FILE *file = fopen("config.json", "w");
    REQUIRE(file);
    fprintf(file, "{\"version\": 1%s", *settings ? ", " : "");
    for (const char *c = settings; *c; c++) {
        if (*c == '@')
            fputs(test_path(""), file);
        else
            fputc(*c == '\'' ? '"' : *c, file);
    }
    fputs("}\n", file);
    fclose(file);
}

void board_set_celsius(int celsius)
{
    char text[32];
    snprintf(text, sizeof text, "type=cpu-thermal,next=%d", celsius * 1000);
    tree_start("board");
    tree_write("sys/class/thermal/thermal_zone0", text);
    unsetenv("EBB_SENSOR_ROOT");
    REQUIRE(rename(test_path("board/sys/class/thermal/thermal_zone0/next"),
                   test_path("board/sys/class/thermal/thermal_zone0/temp")) == 0);
}

void daemon_stop(int signal)
{
    if (!daemon_pid)
        return;
    int status;
    kill(daemon_pid, signal);
    waitpid(daemon_pid, &status, 0);
    daemon_pid = 0;
    if (signal == SIGTERM && !CHECK(status == 0, "the daemon ended with %#x", status)) {
        char *log = read_file("daemon.log", NULL);
        fputs(log, stderr);
        free(log);
    }
}

void daemon_freeze(void)
{
    REQUIRE(daemon_pid && kill(daemon_pid, SIGSTOP) == 0);
    REQUIRE(waitpid(daemon_pid, NULL, WUNTRACED) == daemon_pid);
}

void daemon_thaw(void)
{
    REQUIRE(daemon_pid && kill(daemon_pid, SIGCONT) == 0);
}

static void kill_leftover(void)
{
    daemon_stop(SIGKILL);
}

pid_t daemon_restart(void)
{
    int log = open("daemon.log", O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
    daemon_pid =
        launch_start(&(struct launch){"ebbtraind", .out_descriptor = log, .err_descriptor = log},
                     "--state-dir state --socket socket --config config.json --sensor-root board");
    close(log);
    EVENTUALLY(file_has("daemon.log", "ready") || file_has("daemon.log", "ebbtraind: "));
    REQUIRE(file_has("daemon.log", "ready"));
    return daemon_pid;
}

pid_t daemon_start(const char *settings)
{
    static int starts;
    if (!starts++)
        atexit(kill_leftover);
    daemon_stop(SIGKILL);
    daemon_configure(settings);
    char old[32];
    snprintf(old, sizeof old, "state-%d", starts);
    rename("state", old);
    board_set_celsius(40);
    setenv("EBBTRAIN_SOCKET", "socket", 1);
    return daemon_restart();
}

/* ---- The protocol ---- */

int daemon_connect(uid_t user)
{
    uid_t own = geteuid();
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {AF_UNIX, "socket"};
    REQUIRE(connection >= 0 && (user == (uid_t)-1 || seteuid(user) == 0));
    bool connected = connect(connection, (struct sockaddr *)&address, sizeof address) == 0;
    REQUIRE(seteuid(own) == 0);
    if (!connected)
        close(connection);
    return connected ? connection : -1;
}

static void send_formatted(int socket, const char *format, va_list arguments)
{
    char text[4096];
    vsnprintf(text, sizeof text, format, arguments);
    for (char *c = text; (c = strchr(c, '\''));)
        *c = '"';
    send(socket, text, strlen(text), MSG_NOSIGNAL);
}

void daemon_send(int socket, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    send_formatted(socket, format, arguments);
    va_end(arguments);
}

const json_t *daemon_receive(int socket)
{
    json_decref(latest_reply);
    latest_reply = json_loadfd(socket, JSON_DISABLE_EOF_CHECK, NULL);
    return latest_reply;
}

const json_t *daemon_ask(uid_t user, const char *format, ...)
{
    int socket = daemon_connect(user);
    REQUIRE(socket >= 0);
    daemon_send(socket, "{'version':1,");
    va_list arguments;
    va_start(arguments, format);
    send_formatted(socket, format, arguments);
    va_end(arguments);
    daemon_send(socket, "}\n");
    const json_t *reply = daemon_receive(socket);
    close(socket);
    return reply;
}

const json_t *job_now(int id)
{
    return json_object_get(daemon_ask(-1, "'op':'status','id':%d", id), "job");
}

bool job_has(int id, const char *key, const char *text)
{
    const char *value = json_string_value(json_object_get(job_now(id), key));
    return value && strstr(value, text);
}

double job_figure(int id, const char *key)
{
    return json_number_value(json_object_get(job_now(id), key));
}

void check_denied(const json_t *reply, const char *words, const char *file, int line)
{
    const char *message = json_string_value(json_object_get(reply, "error"));
    test_check(json_is_false(json_object_get(reply, "ok")) && message && strstr(message, words),
               file, line, "wanted a refusal with \"%s\", got: %s", words,
               message ? message : "none");
}

int submit(const char *arguments)
{
    return (int)strtol(ebbtrain_ok("job submit -- %s", arguments)->out, NULL, 10);
}
