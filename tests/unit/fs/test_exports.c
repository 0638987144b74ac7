/* exports(5), and who gets in. */
#include <stdio.h>

#include "dataplane/cores.h"
#include "dataplane/log.h"
#include "nfs-offload/fs/export_syntax.h"
#include "tests/unit/fs/rig.h"

/* What `text` means in a few words, or the error. */
static const char *meaning(const char *text, size_t length)
{
	static char summary[1024];
	struct export_entries entries = { 0 };
	int status = exports_parse(&entries, text, length, "exports");
	FILE *out = fmemopen(memset(summary, 0, sizeof(summary)), sizeof(summary), "w");

	for (size_t i = 0; i < entries.count; i++) {
		const struct export_entry *entry = &entries.at[i];

		fprintf(out, "%s%s%s", i ? "; " : "", entry->path, entry->is_v4_root ? " v4" : "");
		for (size_t j = 0; j < entry->rule_count; j++) {
			const struct export_rule *rule = &entry->rules[j];

			fprintf(out, " %s=%s%s%s",
				rule->subnet_count ? cidr_text(rule->subnets).text : rule->client,
				rule->options.read_only ? "ro" : "rw",
				rule->options.root_squash ? "" : ",root",
				rule->options.secure ? "" : ",insecure");
		}
	}
	fclose(out);
	export_entries_free(&entries);
	return status ? error_text() : summary;
}

static void assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("'%s' lacks '%s'", text, part);
}

static void files_are_read_as_people_write_them(void **state __rte_unused)
{
	static const char *const cases[][2] = {
		{ "", "" },
		{ "# only\n\n  \t\n#/srv *(rw)", "" },
		{ "/srv a(rw,no_root_squash) b", "/srv a=rw,root b=ro" },
		{ "\xef\xbb\xbf/a\tx(rw)  # why\r\n\r\n  /b y(RW, Insecure)\r/c z()",
		  "/a x=rw; /b y=rw,insecure; /c z=ro" },
		{ "/a x(rw) \\\r\n\ty(rw,\\\n insecure)\\  \n z\n/b w \\",
		  "/a x=rw y=rw,insecure z=ro; /b w=ro" },
		{ "\"/my files\" x\n/my\\040files/ y\n/a\"#b (c)\" z",
		  "/my files x=ro y=ro; /a#b (c) z=ro" },
		{ "//a/./b// x\n/ y", "/a/b x=ro; / y=ro" },
		{ "/a -rw,insecure x y(ro) -secure z", "/a x=rw,insecure y=ro,insecure z=rw" },
		{ "/a\n/b (rw)\n/c -rw", "/a *=ro; /b *=rw; /c *=rw" },
		{ "/a 198.18.0.0/255.254.0.0 198.19.0.0/24",
		  "/a 198.18.0.0/15=ro 198.19.0.0/24=ro" },
		{ "/a fd18::/64(rw) [fd19::]/48", "/a fd18::/64=rw fd19::/48=ro" },
		{ "/a *.lab.example(rw) pc[0-9]? @trusted",
		  "/a *.lab.example=rw pc[0-9]?=ro @trusted=ro" },
		{ "/a *(rw,sync,no_subtree_check,sec=sys,fsid=0,anonuid=-2,async,nohide)",
		  "/a v4 *=rw" },
		{ "/a x(rw) (ro)#y(rw)", "/a x=rw *=ro" },
		{ "/a x(rw)\n/a X(rw)", "/a x=rw" },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++)
		assert_string_equal(meaning(cases[i][0], strlen(cases[i][0])), cases[i][1]);
}

static void mistakes_are_refused_with_file_and_line(void **state __rte_unused)
{
	static const char *const cases[][2] = {
		{ "\n/a x \\\n y(sec=krb5p)", "exports:3: cannot honour 'sec=krb5p'" },
		{ "/a x(sec=sys:krb5)", "cannot honour" },
		{ "/a gss/krb5(rw)", "cannot honour" },
		{ "/a x(subtree_check)", "no_subtree_check" },
		{ "/a x(xprtsec=tls)", "no TLS" },
		{ "#\r\n/a x(rw,fast)", "exports:2: unknown option 'fast'" },
		{ "/a host (rw)", "every host" },
		{ "/a \\\n#  x(rw)\n", "exports:2: /a goes on to no client" },
		{ "/a ::ffff:198.18.0.0/16", "not a valid address" },
		{ "/a\xc2\xa0x(rw)", "no-break space" },
		{ "/my\\ files x", "does not escape" },
		{ "/a x(rw", "parenthesis is not closed" },
		{ "\"/a x(rw)", "quote is not closed" },
		{ "/a x(rw),y(ro)", "spaces between clients" },
		{ "/a x,y(ro)", "spaces between clients" },
		{ "/a x\ny(rw)", "exports:2: 'y(rw)' is not an absolute path" },
		{ "/a /b x", "its own line" },
		{ "/a 198.18.0.0/33", "not a valid address" },
		{ "/a 198.18.0.0/255.0.255.0", "not a valid address" },
		{ "/a 198.18.0.256", "not a valid address" },
		{ "/a x(anonuid=nobody)", "needs a number" },
		{ "/a x(anongid=4294967296)", "needs a number" },
		{ "/a x(fsid=)", "fsid needs" },
		{ "/a x(fsid=1) y(fsid=2)", "both" },
		{ "/a x(ro)\n/a/ x(rw)", "twice" },
		{ "/a\\000b x", "NUL" },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++)
		assert_contains(meaning(cases[i][0], strlen(cases[i][0])), cases[i][1]);
	assert_contains(meaning("\xff\xfe/\0a\0", 6), "UTF-8");
}

static void a_folder_has_a_limit_of_clients(void **state __rte_unused)
{
	static char text[20000 * sizeof("host-12345")] = "/a";
	size_t length = strlen(text);

	for (unsigned int i = 0; i < 20000; i++)
		length += snprintf(text + length, sizeof(text) - length, " host-%u", i);
	assert_contains(meaning(text, length), "more than 16384 clients");
}

static int access_from(const char *address, const char *folder)
{
	assert_true(ip_parse(address, &call->client));
	return mount_folder(folder) ?: finish(fs_access(call, &call->handle));
}

static bool writable_from(const char *address)
{
	assert_ok(access_from(address, "data"));
	return call->rights & FS_MAY_WRITE;
}

static void the_most_specific_kind_of_rule_wins(void **state __rte_unused)
{
	assert_ok(rig_start("data 198.19.*(rw) 198.18.0.0/16(ro) 198.18.1.0/24(rw) 198.18.0.7(rw) "
			    "fd18::/64(rw,insecure)",
			    NULL));
	assert_true(writable_from("198.18.0.7") && writable_from("198.19.0.1"));
	assert_false(writable_from("198.18.1.1"));
	call->unprivileged_port = true;
	assert_status(finish(fs_check(call, &rig.root)), -EACCES);
	assert_true(writable_from("fd18::9"));
	assert_status(access_from("fd19::9", "data"), -EACCES);
	assert_status(finish(fs_getattr(call, &rig.root)), -EACCES);
	assert_false(export_visible_to(&exports_current()->folders[0], &call->client));
}

static void names_are_resolved(void **state __rte_unused)
{
	/* In this process's own mounts, so that no name server is asked. */
	shell("printf '198.18.0.5 one.lab.test\\n198.18.0.6 two.lab.test\\n198.18.0.7 "
	      "else.test\\n' "
	      ">hosts && echo 'hosts: files' >switch && mount --bind hosts /etc/hosts && "
	      "mount --bind switch /etc/nsswitch.conf");
	assert_ok(rig_start("data *.LAB.test(ro) one.lab.test(rw)", NULL));
	assert_true(writable_from("198.18.0.5"));
	assert_false(writable_from("198.18.0.6"));
	assert_status(access_from("198.18.0.7", "data"), -EACCES);
	assert_status(access_from("198.18.0.8", "data"), -EACCES);
	rig_restart("data gone.test(rw) two.lab.test(rw)");
	assert_true(writable_from("198.18.0.6"));
	assert_ok(rig_stop());
	assert_int_equal(rig_start("data gone.test(ro) *(rw)", NULL), -1);
	assert_contains(error_text(), "cannot resolve 'gone.test'");
	shell("umount /etc/hosts /etc/nsswitch.conf");
}

static void a_bare_folder_is_for_the_ports_subnets(void **state __rte_unused)
{
	struct cidr subnet;

	assert_ok(rig_start("data", NULL));
	assert_status(access_from(CLIENT, "data"), -EACCES);
	assert_true(cidr_parse("198.18.0.1/24", &subnet));
	exports_set_neighbours(&subnet, 1);
	assert_status(access_from("198.18.1.2", "data"), -EACCES);
	assert_true(writable_from(CLIENT));
	make_file("f");
	assert_int_equal(call->attr.uid, SQUASHED);
	exports_set_neighbours(NULL, 0);
}

static void folders_that_cannot_be_exported_stop_the_start(void **state __rte_unused)
{
	static const char *const cases[][2] = {
		{ "/no/such/folder", "cannot export /no/such/folder: No such file" },
		{ "/proc", "no usable file handles" },
		{ "/etc/passwd", "Not a directory" },
		{ "data *(fsid=0)\n. *(fsid=root)", "have fsid=0" },
		{ " ", "needs a folder" },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		assert_int_equal(rig_start(cases[i][0], NULL), -1);
		assert_contains(error_text(), cases[i][1]);
	}
	assert_int_equal(rig_start(NULL, "missing"), -1);
	assert_contains(error_text(), "cannot read the exports in missing");
}

static void mounts_beneath_an_export_are_entered_only_if_exported(void **state __rte_unused)
{
	shell("mkdir data/mount data/inner && mount -t tmpfs none data/mount && touch "
	      "data/mount/f");
	assert_ok(rig_start("data *(ro)\ndata/inner *(rw,no_root_squash)\nstate *(mountpoint)",
			    NULL));
	assert_int_equal(exports_current()->count, 2);
	assert_status(finish(fs_lookup(call, &rig.root, name_of("mount"))), -EACCES);
	assert_status(mount_folder("data/mount"), -EACCES);
	struct fs_handle inner = find("inner");

	assert_true(fs_handle_equal(&inner, &exports_current()->folders[1].root));
	make(&inner, "f", S_IFREG, 0644);

	rig_restart("data *(ro,crossmnt)");
	uint64_t outer_fsid = attr_of(&rig.root).fsid;

	find("mount/f");
	assert_int_not_equal(call->attr.fsid, outer_fsid);
	assert_status(write_text(&call->handle, 0, "x"), -EROFS);
}

static void reloaded(void *context, const char *error)
{
	((struct request *)context)->status = error ? -EINVAL : 0;
}

static int reload(void)
{
	struct request request = { .status = FS_PENDING };

	core_enter(control_core(), rig.now);
	exports_reload(reloaded, &request);
	core_enter(poll_core(0), rig.now);
	return await(&request, FS_PENDING);
}

static void a_reload_takes_effect_at_once_or_not_at_all(void **state __rte_unused)
{
	shell("mkdir exports.d && echo 'not read' >exports.d/notes && touch exports && "
	      "echo \"$PWD/data " CLIENT "(rw)\" >exports.d/data.exports");
	assert_ok(rig_start(NULL, "exports"));
	struct fs_handle file = make_file("f");

	assert_ok(write_text(&file, 0, "before"));
	shell("echo 'nonsense' >exports");
	assert_status(reload(), -EINVAL);
	assert_string_equal(text_of(&file), "before");

	shell(": >exports");
	shell("echo \"$PWD/data 198.18.0.3(rw)\" >exports.d/data.exports");
	assert_ok(reload());
	assert_status(write_text(&file, 0, "after!"), -EACCES);
	shell("rm exports.d/data.exports");
	assert_ok(reload());
	assert_status(write_text(&file, 0, "after!"), -ESTALE);
	rig_pass_time(5 * SECOND);
	assert_string_equal(local_text("data/f"), "before");
}

int test_exports(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(files_are_read_as_people_write_them),
		cmocka_unit_test(mistakes_are_refused_with_file_and_line),
		cmocka_unit_test(a_folder_has_a_limit_of_clients),
		BARE(the_most_specific_kind_of_rule_wins),
		BARE(names_are_resolved),
		BARE(a_bare_folder_is_for_the_ports_subnets),
		BARE(folders_that_cannot_be_exported_stop_the_start),
		BARE(mounts_beneath_an_export_are_entered_only_if_exported),
		BARE(a_reload_takes_effect_at_once_or_not_at_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
