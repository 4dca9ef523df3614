/* Where the power figures come from, and that they say so. */
#include "runtime/engine/profile/measure_power.h"
#include "tests/support/tree.h"

#include <math.h>
#include <stdarg.h>
#include <sys/ioctl.h>

static struct ebb_options options;
static struct ebb_board report = {.size = sizeof report};

static void start(const char *name)
{
    tree_start(name);
    options = ebb_default_options();
    options.threads = 1;
}

static struct power_profile power_of(const char *profile_text)
{
    options.profile_path = tree_path(".", "profile.json");
    FILE *file = profile_text ? fopen(options.profile_path, "w") : NULL;
    if (file) {
        fputs(profile_text, file);
        fclose(file);
    }
    struct board board;
    struct profile profile;
    struct power_profile power;
    REQUIRE_OK(board_open(&board, &options, 0, &test_error));
    REQUIRE_OK(profile_load(&profile, &board, &test_error));
    REQUIRE_OK(measure_power(&profile, &board, 1 << 20, &power, &test_error));
    REQUIRE_OK(profile_save(&profile, &board, &test_error));
    profile_free(&profile);
    board_close(&board);
    return power;
}

static void check_power(struct power_profile power, double idle_watts, double compute_watts,
                        bool is_measured, const char *source)
{
    CHECK(fabs(power.idle_watts - idle_watts) < 1e-6 &&
              fabs(power.compute_watts - compute_watts) < 1e-6 &&
              power.is_measured == is_measured && strcmp(power.source, source) == 0,
          "%g W and %g W from %s", power.idle_watts, power.compute_watts, power.source);
}

static void the_user_comes_before_the_table(void)
{
    start("table");
    tree_write("proc/device-tree", "model=Raspberry Pi 4 Model B Rev 1.4");
    check_power(power_of(NULL), 3, 3, false, "table: Raspberry Pi 4");
    options.idle_watts = 2;
    CHECK_FAILS(ebb_profile_board(&options, &report, &test_error), EBB_INVALID, "under load too");
    options.load_watts = 1;
    CHECK_FAILS(ebb_profile_board(&options, &report, &test_error), EBB_INVALID, "below the idle");
    options.load_watts = NAN;
    CHECK_FAILS(ebb_profile_board(&options, &report, &test_error), EBB_INVALID, "from 0 to");
    options.load_watts = 7;
    check_power(power_of(NULL), 2, 5, false, "given by the user");
}

#define FOREIGN                                                                                    \
    "{\"version\": 1, \"release\": \"\", \"cpu\": \"Raspberry Pi Zero 2 W\", \"blas\": \"\", "     \
    "\"threads\": 1, \"sgemm_flops_per_second\": 1e9, \"storage\": [], \"task_seconds\": {}"

static void another_board_keeps_its_own_figures(void)
{
    start("foreign");
    tree_write("sys/class/hwmon/hwmon0", "name=ina226,power1_input=4500000");
    check_power(power_of(FOREIGN "}"), 0.6, 1.5, false, "table: Raspberry Pi Zero 2 W");
    check_power(power_of(FOREIGN
                         ", \"power\": {\"idle_watts\": 1, \"compute_watts\": 2, "
                         "\"storage_watts\": 0, \"is_measured\": true, \"source\": \"a meter\"}}"),
                1, 2, true, "a meter");
}

static void a_sensor_that_ignores_the_load_is_not_believed(void)
{
    start("stuck");
    tree_write("sys/class/hwmon/hwmon0", "name=ina226,power1_label=total,power1_input=4500000");
    const char *source = "hwmon ina226; load and storage from generic figures";
    check_power(power_of(NULL), 4.5, 6, false, source);
    tree_write("sys/class/hwmon/hwmon0", "power1_input=5000000");
    check_power(power_of(NULL), 4.5, 6, false, source);
    /* With the pager open there is more to measure, so the sensor is read again. */
    REQUIRE_OK(ebb_profile_board(&options, &report, &test_error));
    CHECK(fabs(report.idle_watts - 5) < 1e-6, "%g W", report.idle_watts);
    CHECK(strcmp(report.storage_kind, "virtual or unknown disk") == 0, "%s", report.storage_kind);
}

/* Stands for the firmware. Its current grows with every request, so a later mean is higher. */
int ioctl(int descriptor, unsigned long request, ...)
{
    static int requests;
    va_list arguments;
    va_start(arguments, request);
    uint32_t *words = va_arg(arguments, uint32_t *);
    va_end(arguments);
    char *text = (char *)(words + 6);
    if (descriptor < 0 || request != _IOWR(100, 0, char *) ||
        words[0] != words[3] + 7 * sizeof *words || words[2] != 0x00030080 ||
        strcmp(text, "pmic_read_adc") != 0)
        return -1;
    snprintf(text, words[3], " VDD_CORE_A current(7)=%d.0A\n VDD_CORE_V volt(15)=0.5V", ++requests);
    return 0;
}

static void the_pmic_is_measured_and_kept(void)
{
    start("pi5");
    tree_write(".", "dev/vcio=mock,proc/device-tree/model=Raspberry Pi 5 Model B");
    struct power_profile power = power_of(NULL);
    CHECK(power.idle_watts > 0 && power.compute_watts > 0 && power.storage_watts == 0.15, "watts");
    check_power(power_of(NULL), power.idle_watts, power.compute_watts, true,
                "Raspberry Pi PMIC; storage from table: Raspberry Pi 5");
}

TEST_MAIN(TEST(the_user_comes_before_the_table), TEST(another_board_keeps_its_own_figures),
          TEST(a_sensor_that_ignores_the_load_is_not_believed), TEST(the_pmic_is_measured_and_kept))
