#include "tests/tools/ranks.h"

#include <stdlib.h>
#include <unistd.h>

bool has_mpi(void)
{
    static const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        {"OMPI_MCA_plm", "isolated"},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "tcp,self"},
        {"OMPI_MCA_btl_tcp_if_include", "lo"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        {"ASAN_OPTIONS", "detect_leaks=0"}, /* Open MPI frees little */
    };
    char path[4096];
    snprintf(path, sizeof path, "%s/libebbmpi.so", getenv("EBB_BUILD_DIR"));
    if (access(path, F_OK) != 0) {
        test_skip("a build without MPI");
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        setenv(settings[i][0], settings[i][1], true);
    snprintf(path, sizeof path, "%s/ebbtrain", getenv("EBB_BUILD_DIR"));
    REQUIRE(exists("command") || symlink(path, "command") == 0);
    return true;
}

pid_t start_ranks(const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return launch_start(&(struct launch){"mpirun", .is_system = true}, line);
}

const struct outcome *finish_ok(pid_t launcher)
{
    const struct outcome *run = launch_finish(launcher);
    REQUIRE(CHECK(run->status == 0, "`%s` exited %d:\n%s", run->line, run->status, run->err));
    return run;
}
