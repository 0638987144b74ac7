/* Preloaded, makes DPDK's interrupt thread late for its next round, and the exit later still. */
#include <sys/epoll.h>
#include <unistd.h>

int epoll_create(int size __attribute__((unused)))
{
	usleep(100000);
	return epoll_create1(0);
}

__attribute__((destructor)) static void linger(void)
{
	usleep(300000);
}
