#include <stdlib.h>
#include <unistd.h>

#include "mgmt/cli/ask.h"
#include "mgmt/cli/command.h"
#include "mgmt/cli/show.h"

#define CLEAR_SCREEN "\033[H\033[2J"

static void show_rates(json_t *rates)
{
	printf("NFS     %lld calls/s, %s/s read, %s/s written\n",
	       number_of(rates, "calls_per_second"),
	       bytes_text(number_of(rates, "read_bytes_per_second")).text,
	       bytes_text(number_of(rates, "write_bytes_per_second")).text);
	printf("Frames  %lld/s in, %lld/s out, %lld/s sent again\n\n",
	       number_of(rates, "frames_in_per_second"), number_of(rates, "frames_out_per_second"),
	       number_of(rates, "resent_per_second"));
	show_table(json_object_get(rates, "operations"));
	putchar('\n');
	show_table(json_object_get(rates, "clients"));
}

int run_top(const struct invocation *call)
{
	char command[32];

	snprintf(command, sizeof(command), "top %d", call->interval_ms ?: 1000);
	for (int round = 0; !call->count || round < call->count; round++) {
		json_t *rates = ask(command);

		if (call->json) {
			show_json(rates, true);
		} else {
			fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : round ? "\n" : "", stdout);
			show_rates(rates);
		}
		json_decref(rates);
		if (fflush(stdout) != 0)
			return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
