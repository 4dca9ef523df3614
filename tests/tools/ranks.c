#include "tests/tools/ranks.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool has_mpi(void)
{
    static const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "tcp,self"},
        {"OMPI_MCA_btl_tcp_if_include", "lo"},
        {"ASAN_OPTIONS", "detect_leaks=0"}, /* Open MPI frees little */
        /* The launcher of Open MPI 4 */
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        {"OMPI_MCA_plm_rsh_agent", "false"}, /* so that it needs no ssh */
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        /* That of Open MPI 5 */
        {"PRTE_MCA_rmaps_default_mapping_policy", "slot:oversubscribe"},
        {"PRTE_MCA_hwloc_default_binding_policy", "none"},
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

pid_t launch_ranks(const char *line, int err_descriptor)
{
    /* Debian 13's mpirun crashes on a colon without this. */
    if (strstr(line, " : "))
        setenv("PMIX_MCA_pmdl", "^ompi", true);
    else
        unsetenv("PMIX_MCA_pmdl");
    return launch_start(
        &(struct launch){"mpirun", .err_descriptor = err_descriptor, .is_system = true}, line);
}

int open_mpi_release(void)
{
    static const char name[] = "(Open MPI) ";
    const char *version = strstr(finish_ok(launch_ranks("--version", 0))->out, name);
    REQUIRE(version);
    return (int)strtol(version + strlen(name), NULL, 10);
}

pid_t start_ranks(const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return launch_ranks(line, 0);
}

const struct outcome *finish_ok(pid_t launcher)
{
    const struct outcome *run = launch_finish(launcher);
    REQUIRE(CHECK(run->status == 0, "`%s` exited %d:\n%s", run->line, run->status, run->err));
    return run;
}
