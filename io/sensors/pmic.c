#include "io/sensors/pmic.h"

#include "base/sizes.h"
#include "io/sensors/sensor.h"
#include "io/sensors/sysfs.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#define MAILBOX_REQUEST _IOWR(100, 0, char *)
#define COMMAND_TAG 0x00030080
#define TEXT_BYTES 4096

struct mailbox_message {
    uint32_t total_bytes, status;
    uint32_t tag, buffer_bytes, reply_bytes, error;
    char text[TEXT_BYTES]; /* the command, and then the reply */
    uint32_t end_tag;
};

struct reading {
    char rail[32];
    char unit;
    double amount;
};

/* The host's locale may have another decimal point, so the digits are added up here. */
static bool parse_line(const char *line, struct reading *reading)
{
    char whole[8], fraction[16];
    if (sscanf(line, " %31[0-9A-Z_] %*[a-z](%*[0-9])=%7[0-9].%15[0-9]%c", reading->rail, whole,
               fraction, &reading->unit) != 4)
        return false;
    char *suffix = strrchr(reading->rail, '_');
    if (!suffix || suffix[1] != reading->unit)
        return false;
    *suffix = '\0';
    double digits = 0, divisor = 1;
    for (const char *c = whole; *c; c++)
        digits = 10 * digits + (*c - '0');
    for (const char *c = fraction; *c; c++) {
        digits = 10 * digits + (*c - '0');
        divisor *= 10;
    }
    reading->amount = digits / divisor;
    return true;
}

bool pmic_parse(const char *reply, double *watts)
{
    struct reading readings[64];
    size_t count = 0;
    for (const char *line = reply; *line && count < COUNT_OF(readings);) {
        line += strspn(line, " \t\r\n");
        count += parse_line(line, &readings[count]);
        line += strcspn(line, "\n");
    }
    bool has_pair = false;
    *watts = 0;
    for (const struct reading *current = readings; current < readings + count; current++)
        for (const struct reading *voltage = readings; voltage < readings + count; voltage++)
            if (current->unit == 'A' && voltage->unit == 'V' &&
                strcmp(current->rail, voltage->rail) == 0) {
                *watts += current->amount * voltage->amount;
                has_pair = true;
            }
    return has_pair;
}

static bool ask_firmware(int descriptor, double *watts)
{
    struct mailbox_message message = {.total_bytes = sizeof message,
                                      .tag = COMMAND_TAG,
                                      .buffer_bytes = TEXT_BYTES,
                                      .text = "pmic_read_adc"};
    if (ioctl(descriptor, MAILBOX_REQUEST, &message) < 0 || message.error)
        return false;
    message.text[TEXT_BYTES - 1] = '\0';
    return pmic_parse(message.text, watts);
}

/* Earlier Pis have the mailbox and refuse the command. USB and NVMe are fed around the chip. */
void find_pmic(const char *root, struct sensor *sensor)
{
    static const char *const mailboxes[] = {"vcio_gencmd", "vcio"};
    for (size_t i = 0; i < COUNT_OF(mailboxes) && sensor->rail_count == 0; i++) {
        int descriptor = sysfs_open(root, "dev/%s", mailboxes[i]);
        sensor_add_rail(sensor, "", (struct rail){1, {descriptor}, 1, .read = ask_firmware});
    }
    sensor->reach = SEES_CARDS_TOO;
    snprintf(sensor->name, sizeof sensor->name, "Raspberry Pi PMIC");
}
