/* The text of an exports file, and of --export. */
#include "dataplane/log.h"
#include "nfs-offload/fs/export_syntax.h"
#include "tests/fuzz/fuzz.h"

static void parse(const uint8_t *input, size_t length, const char *file)
{
	struct export_entries entries = { 0 };

	error_set("%s", "");
	if (exports_parse(&entries, (const char *)input, length, file) < 0)
		REQUIRE(*error_text());
	for (size_t i = 0; i < entries.count; i++)
		REQUIRE(entries.at[i].path[0] == '/' && !strstr(entries.at[i].path, "/../"));
	export_entries_free(&entries);
}

static void run(const uint8_t *input, size_t length)
{
	parse(input, length, "exports");
	parse(input, length, NULL);
}

static void make_seeds(void)
{
	static const char *const texts[] = {
		"/srv/data 198.18.0.0/15(rw,no_root_squash) fd18::/64(ro,insecure) *(all_squash)\n",
		"# comment\r\n\"/with space\" -rw,sync host.example @group "
		"*.lab(anonuid=7,anongid=8)\r\n",
		"/a\\040b 198.18.0.1/255.255.0.0(fsid=0,crossmnt) \\\n "
		"[fd18::1](mp=/a,sec=sys)\n/a\\040b x\n",
		"\xef\xbb\xbf/"
		"x\t(rw,async,no_subtree_check,fsid=12,mountpoint,nohide,secure)\nrelative",
	};

	for (size_t i = 0; i < RTE_DIM(texts); i++) {
		seed_put(texts[i], strlen(texts[i]));
		seed_finish();
	}
}

const struct target exports_target = { .name = "exports", .run = run, .make_seeds = make_seeds };
