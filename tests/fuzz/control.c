/* What a local user can send to the control socket. Each record is one write. */
#include <signal.h>
#include <sys/un.h>
#include <unistd.h>

#include <jansson.h>

#include "mgmt/commands.h"
#include "mgmt/control.h"
#include "tests/fuzz/fuzz.h"

#define SOCKET_PATH SERVER_TOP "/control"

static void start(void)
{
	/* As in the daemon. */
	signal(SIGPIPE, SIG_IGN);
	setenv("RNIC_SOCKET", SOCKET_PATH, true);
	files_start();
	REQUIRE(control_claim() == 0 && control_start() == 0);
	commands_start();
}

static void stop(void)
{
	control_stop();
	control_release();
	files_stop();
}

static void run(const uint8_t *input, size_t length)
{
	static char answer[MIB];
	const struct sockaddr_un address = { AF_UNIX, SOCKET_PATH };
	struct script script = script_of(input, length);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

	REQUIRE(connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0);
	/* What follows this line is for the target "rings". */
	bool is_application = length > 5 && memmem(input, length, "verbs", 5);

	for (struct xdr_in record; script_next(&script, &record); server_settle())
		send(fd, record.next,
		     is_application ? MIN(xdr_left(&record), 6) : xdr_left(&record), MSG_NOSIGNAL);

	ssize_t answered = read(fd, answer, sizeof(answer));

	if (answered > 0 && answer[0] == '{') {
		json_t *value = json_loadb(answer, answered, JSON_DISABLE_EOF_CHECK, NULL);

		REQUIRE(value);
		json_decref(value);
	}
	if (length % 16 == 1)
		network_run_for(11 * SECOND);
	close(fd);
	server_settle();
}

const struct target control_target = {
	.name = "control",
	.start = start,
	.run = run,
	.stop = stop,
	.seeds = (const char *const[]){ "status\n", "sta ; ts\r\n", "counters\n", "ports\n",
					"qps\n", "clients\n", "exports\n", "latency\n", "reload\n",
					"listeners\n", "top 1\n", "capture 100\n", "reset rnic9\n",
					"listeners add ipv4 rdma 0.0.0.0 20050\n",
					"listeners remove ipv4 rdma 0.0.0.0 20050\n", "verbs\n",
					"$big\n", NULL },
};
