/* Sensors, on trees laid out as the kernel lays them out. */
#include "base/sizes.h"
#include "io/sensors/boards.h"
#include "io/sensors/meter.h"
#include "io/sensors/pmic.h"
#include "tests/support/tree.h"

#include <math.h>
#include <unistd.h>

static void check_sensor(const char *name, double wanted_watts)
{
    struct sensor sensor;
    struct meter meter;
    REQUIRE(sensor_open(sysfs_root(), &sensor));
    REQUIRE_OK(meter_start(&meter, &sensor, &test_error));
    double watts = meter_stop(&meter);
    CHECK(strcmp(sensor.name, name) == 0 && fabs(watts - wanted_watts) < 1e-6, "%s gives %g W",
          sensor.name, watts);
    sensor_close(&sensor);
}

static void jetson_in_both_layouts(void)
{
    const char *iio = "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0";
    tree_start("l4t[32]");
    tree_write(
        iio,
        "rail_name_1=POM_5V_GPU,in_power1_input=40,rail_name_2=POM_5V_CPU,in_power2_input=500");
    check_sensor("INA3221, sum of rails", 0.54);
    tree_write(iio, "rail_name_0=POM_5V_IN,in_power0_input=2100");
    check_sensor("INA3221, input rail", 2.1);

    const char *second = "sys/bus/i2c/drivers/ina3221/1-0041/hwmon/hwmon2";
    tree_start("l4t36");
    tree_write("sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1",
               "in1_label=VDD_SOC,in1_input=5000,curr1_input=200,in2_label=NC,in2_input=5000,curr2_"
               "input=900,"
               "in4_input=800,curr4_input=1100,in7_label=sum of shunt voltages,in7_input=900");
    tree_write(second, "in1_label=VDD_CPU_CV,in1_input=20000,curr1_input=100");
    check_sensor("INA3221, sum of rails", 3);
    tree_write(second, "in2_label=VDD_IN,in2_input=5000,curr2_input=1000");
    check_sensor("INA3221, input rail", 5);
}

static void hwmon_needs_a_readable_power(void)
{
    struct sensor sensor;
    const char *root = tree_start("hwmon");
    tree_write("dev", "vcio=no device");
    tree_write("sys/class/hwmon/hwmon0", "name=rpi_volt,in0_lcrit_alarm=0");
    tree_write("sys/class/hwmon/hwmon1", "name=amdgpu,power1_input=30000000");
    tree_write("sys/class/hwmon/hwmon2", "name=ina226,power1_input=busy,energy1_input/folder=1");
    CHECK(!sensor_open(root, &sensor), "found %s", sensor.name);
    tree_write("sys/class/hwmon/hwmon2", "power1_input=4500000");
    check_sensor("hwmon ina226", 4.5);
}

static void counters_wrap_and_reset(void)
{
    const char *zones = "sys/devices/virtual/powercap/intel-rapl";
    const char *root = tree_start("rapl");
    tree_write(zones, "intel-rapl:0/name=package-0,intel-rapl:0/energy_uj=99000000,"
                      "intel-rapl:0/max_energy_range_uj=100000000,intel-rapl:1/"
                      "name=psys,intel-rapl:1/energy_uj=5");
    struct sensor sensor;
    REQUIRE(sensor_open(root, &sensor) && sensor.rail_count == 1);
    struct tally tally = {0};
    double reading;
    REQUIRE(rail_read(sensor.rails, &reading));
    tally_add(&tally, sensor.rails, reading, 10);
    tree_write(zones, "intel-rapl:0/energy_uj=7000000");
    REQUIRE(rail_read(sensor.rails, &reading));
    tally_add(&tally, sensor.rails, reading, 12);
    sensor.rails[0].wrap_joules = 0;
    tally_add(&tally, sensor.rails, 1, 13);
    CHECK(fabs(tally.joules - 8) < 1e-9 && tally.seconds == 2, "%g J in %g s", tally.joules,
          tally.seconds);
    sensor_close(&sensor);
}

static void pmic_rails_pair_by_name(void)
{
    double watts;
    REQUIRE(pmic_parse(" 3V3_SYS_A current(1)=0.10000000A\n  VDD_CORE_A current(7)=2.50000000A\n"
                       " VDD_CORE_V volt(15)=0.80000000V\n\n 3V3_SYS_V volt(9)=3.30000000V\n"
                       " EXT5V_V volt(24)=5.10000000V\n HDMI_A current(22)=0.",
                       &watts));
    CHECK(fabs(watts - 2.33) < 1e-9, "%g W", watts);
    CHECK(!pmic_parse("error=1 error_msg=\"Command not registered\"", &watts), "a refusal parses");
}

static void boards_are_known_by_model(void)
{
    CHECK(typical_power_of("Raspberry Pi Zero 2 W Rev 1.0").idle_watts == 0.6, "Zero 2 W");
    CHECK(typical_power_of("Raspberry Pi Compute Module 5").load_watts == 12.7, "CM5");
    CHECK(strstr(typical_power_of("Raspberry Pi Zero W").source, "generic"), "Zero W");
}

TEST_MAIN(TEST(jetson_in_both_layouts), TEST(hwmon_needs_a_readable_power),
          TEST(counters_wrap_and_reset), TEST(pmic_rails_pair_by_name),
          TEST(boards_are_known_by_model))
