#include "nfs-offload/fs/export_option.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "dataplane/bytes.h"
#include "dataplane/log.h"

#define FLAG(field) offsetof(struct export_options, field)
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static const struct {
	const char *on, *off;
	size_t offset;
} flags[] = {
	{ "ro", "rw", FLAG(read_only) },
	{ "root_squash", "no_root_squash", FLAG(root_squash) },
	{ "all_squash", "no_all_squash", FLAG(all_squash) },
	{ "secure", "insecure", FLAG(secure) },
	{ "crossmnt", "nocrossmnt", FLAG(cross_mounts) },
};

/* These ask for what is done anyway, or allow shortcuts that are never taken. */
static const char *const harmless[] = {
	"sync",	       "async",	       "wdelay",	   "no_wdelay",
	"hide",	       "nohide",       "no_subtree_check", "acl",
	"no_pnfs",     "secure_locks", "insecure_locks",   "auth_nlm",
	"no_auth_nlm", "sec=sys",      "xprtsec=none",
};

static const struct {
	const char *name, *reason;
} refused[] = {
	{ "sec", "only sec=sys is supported" },
	{ "xprtsec", "there is no TLS" },
	{ "subtree_check", "export a whole file system, or write no_subtree_check" },
	{ "no_acl", "ACLs are always served" },
	{ "nordirplus", "give that option to the clients' mount instead" },
	{ "pnfs", "there is no pNFS" },
	{ "security_label", "labels are not served" },
	{ "refer", "there are no referrals" },
	{ "replicas", "there are no referrals" },
	{ "reexport", "NFS mounts cannot be exported" },
};

static int parse_id(const char *name, const char *value, uint32_t *id)
{
	char *end;
	long long number = strtoll(value, &end, 10);

	/* -2 is the traditional nobody. */
	if (end == value || *end || number < INT32_MIN || number == -1 || number >= UINT32_MAX)
		return error_set("%s needs a number, not '%s'", name, value);
	*id = number;
	return 0;
}

static int set_once(char **field, const char *name, const char *value)
{
	if (*field && strcmp(*field, value) != 0)
		return error_set("%s is both '%s' and '%s' for one folder", name, *field, value);
	*field = *field ?: strdup(value);
	return *field ? 0 : error_set("no memory for the exports");
}

static int parse_fsid(char *value, struct export_entry *entry)
{
	if (strcasecmp(value, "root") == 0 || (*value && !value[strspn(value, "0")])) {
		entry->is_v4_root = true;
		return 0;
	}
	for (char *at = value; *at; at++)
		*at = tolower((unsigned char)*at);
	if (!*value || value[strspn(value, "0123456789abcdefx-:")])
		return error_set("fsid needs a number, a UUID or 'root', not '%s'", value);
	return set_once(&entry->fsid, "fsid", value);
}

static int parse_option(char *option, struct export_options *options, struct export_entry *entry)
{
	for (size_t i = 0; i < RTE_DIM(flags); i++) {
		bool on = strcasecmp(option, flags[i].on) == 0;

		if (on || strcasecmp(option, flags[i].off) == 0) {
			*(bool *)((char *)options + flags[i].offset) = on;
			return 0;
		}
	}
	for (size_t i = 0; i < RTE_DIM(harmless); i++)
		if (strcasecmp(option, harmless[i]) == 0)
			return 0;

	char *value = strchrnul(option, '=');
	const char *equals = *value ? "=" : "";

	if (*value)
		*value++ = '\0';
	if (strcasecmp(option, "anonuid") == 0)
		return parse_id(option, value, &options->anonymous_uid);
	if (strcasecmp(option, "anongid") == 0)
		return parse_id(option, value, &options->anonymous_gid);
	if (strcasecmp(option, "fsid") == 0)
		return parse_fsid(value, entry);
	if (strcasecmp(option, "mountpoint") == 0 || strcasecmp(option, "mp") == 0)
		return set_once(&entry->mount_point, "mountpoint", value);
	for (size_t i = 0; i < RTE_DIM(refused); i++)
		if (strcasecmp(option, refused[i].name) == 0)
			return error_set("cannot honour '%s%s%s': %s", option, equals, value,
					 refused[i].reason);
	return error_set("unknown option '%s%s%s'", option, equals, value);
}

int export_parse_options(char *list, struct export_options *options, struct export_entry *entry)
{
	char *rest;

	for (char *option = strtok_r(list, ", \t", &rest); option;
	     option = strtok_r(NULL, ", \t", &rest))
		if (parse_option(option, options, entry))
			return -1;
	return 0;
}

/* The prefix length of an IPv4 mask such as 255.255.240.0, or -1. */
static int mask_bits(const char *text)
{
	struct in6_addr ip;

	if (!ip_parse(text, &ip) || !ip_is_v4(&ip))
		return -1;
	uint32_t host_bits = ~load_be32(&ip.s6_addr[IPV4_MAPPED_BYTES]);

	return host_bits & (host_bits + 1) ? -1 : 32 - __builtin_popcount(host_bits);
}

/* An address or a network, with either kind of mask, and IPv6 with or without brackets. */
static bool parse_subnet(const char *client, struct cidr *subnet)
{
	char text[2 * INET6_ADDRSTRLEN];
	const char *mask = strchrnul(client, '/');
	int length = (int)(mask - client), bits = *mask ? mask_bits(mask + 1) : -1;

	if (strlen(client) >= sizeof(text))
		return false;
	if (length >= 2 && client[0] == '[' && mask[-1] == ']') {
		client++;
		length -= 2;
	}
	if (bits >= 0 && !memchr(client, ':', length))
		snprintf(text, sizeof(text), "%.*s/%d", length, client, bits);
	else
		snprintf(text, sizeof(text), "%.*s%s", length, client, mask);
	return cidr_parse(text, subnet);
}

static bool consists_of(const char *text, const char *characters)
{
	return *text && !text[strspn(text, characters)];
}

int export_parse_client(struct export_rule *rule)
{
	const char *client = rule->client;

	if (strcmp(client, "*") == 0) {
		rule->kind = CLIENT_ANY;
	} else if (parse_subnet(client, rule->subnets)) {
		rule->kind = strchr(client, '/') ? CLIENT_NETWORK : CLIENT_HOST;
		rule->subnet_count = 1;
	} else if (strncmp(client, "gss/", strlen("gss/")) == 0) {
		return error_set("cannot honour '%s': only sec=sys is supported", client);
	} else if (client[0] == '/') {
		return error_set(
			"'%s' stands where a client should; give each folder its own line, "
			"and put one with spaces in double quotes",
			client);
	} else if (consists_of(client, "0123456789.") || strpbrk(client, "/:")) {
		return error_set("'%s' is not a valid address or network", client);
	} else if (client[0] == '@' && consists_of(client + 1, NAME_CHARACTERS)) {
		rule->kind = CLIENT_NETGROUP;
	} else if (consists_of(client, NAME_CHARACTERS)) {
		rule->kind = CLIENT_HOST;
	} else if (consists_of(client, NAME_CHARACTERS "*?[]!^")) {
		rule->kind = CLIENT_WILDCARD;
	} else {
		return error_set(
			"'%s' is not a host, a network or a pattern; write CLIENT(OPTIONS), "
			"with spaces between clients",
			client);
	}
	return 0;
}
