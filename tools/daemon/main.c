/* ebbtraind: tells the service manager that it is up, and waits to be stopped. */
#include <systemd/sd-daemon.h>
#include <unistd.h>

int main(void)
{
    sd_notify(0, "READY=1\nWATCHDOG_USEC=0");
    return pause();
}
