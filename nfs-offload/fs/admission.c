#include "nfs-offload/fs/admission.h"

#include <errno.h>
#include <fnmatch.h>
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>

#include <rte_jhash.h>

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/port.h"

COUNTER(nfs_clients_refused, "Calls from clients that an export does not admit")

#define VERDICT_LIFETIME (300 * SECOND)

/* Strangers must not be able to tie up every worker in the DNS. */
enum { VERDICTS = 4096, NAME_LOOKUPS_MAX = 4 };

enum match { NO_MATCH, MATCH, MATCH_UNKNOWN };

/* Whether an address belongs to a wildcard or a netgroup. */
struct verdict {
	struct in6_addr ip;
	/* Of a rule in the table in force: they are all forgotten at a reload. */
	const char *client;
	uint32_t client_hash;
	bool matches;
	uint64_t expires;
};

static struct {
	pthread_mutex_t lock;
	struct cidr neighbours[PORTS_MAX * PORT_ADDRESSES_MAX];
	size_t neighbour_count;
	struct verdict verdicts[VERDICTS];
} known = { .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP };

static atomic_uint name_lookups;
/* The C library's netgroup calls share their state. */
static pthread_mutex_t netgroup_lock = PTHREAD_MUTEX_INITIALIZER;

void exports_set_neighbours(const struct cidr *subnets, size_t count)
{
	pthread_mutex_lock(&known.lock);
	known.neighbour_count = MIN(count, RTE_DIM(known.neighbours));
	for (size_t i = 0; i < known.neighbour_count; i++)
		known.neighbours[i] = subnets[i];
	pthread_mutex_unlock(&known.lock);
}

void admission_forget_names(void)
{
	pthread_mutex_lock(&known.lock);
	memset(known.verdicts, 0, sizeof(known.verdicts));
	pthread_mutex_unlock(&known.lock);
}

static bool in_subnets(const struct cidr *subnets, size_t count, const struct in6_addr *ip)
{
	for (size_t i = 0; i < count; i++)
		if (cidr_contains(&subnets[i], ip))
			return true;
	return false;
}

static bool is_neighbour(const struct in6_addr *ip)
{
	pthread_mutex_lock(&known.lock);
	bool found = in_subnets(known.neighbours, known.neighbour_count, ip);

	pthread_mutex_unlock(&known.lock);
	return found;
}

/* The name of `ip`, if that name leads back to it. Returns 0 or an EAI_ code. */
static int confirmed_name(const struct in6_addr *ip, char *name)
{
	struct sockaddr_storage address;
	socklen_t length = endpoint_to_sockaddr(&(struct endpoint){ .ip = *ip }, &address);
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	int status = getnameinfo((struct sockaddr *)&address, length, name, NI_MAXHOST, NULL, 0,
				 NI_NAMEREQD)
			     ?: getaddrinfo(name, NULL, &hints, &found);

	if (status)
		return status;
	status = EAI_NONAME;
	for (const struct addrinfo *each = found; each; each = each->ai_next) {
		struct endpoint endpoint;

		if (endpoint_from_sockaddr(&endpoint, each->ai_addr) && ip_equal(&endpoint.ip, ip))
			status = 0;
	}
	freeaddrinfo(found);
	return status;
}

static bool in_netgroup(const char *group, const char *host)
{
	pthread_mutex_lock(&netgroup_lock);
	bool found = innetgr(group, host, NULL, NULL);

	pthread_mutex_unlock(&netgroup_lock);
	return found;
}

static enum match ask_name_service(const struct export_rule *rule, const struct in6_addr *ip)
{
	char name[NI_MAXHOST];
	int status = confirmed_name(ip, name);

	if (status && status != EAI_NONAME && status != EAI_NODATA)
		return MATCH_UNKNOWN;
	if (rule->kind == CLIENT_WILDCARD)
		return status == 0 && fnmatch(rule->client, name, FNM_CASEFOLD) == 0;
	return (status == 0 && in_netgroup(rule->client + 1, name)) ||
	       in_netgroup(rule->client + 1, ip_text(ip).text);
}

static enum match match_name(const struct export_rule *rule, const struct in6_addr *ip,
			     bool may_block)
{
	uint32_t hash = 0;

	for (const char *at = rule->client; *at; at++)
		hash = rte_jhash_1word(*at, hash);
	struct verdict *slot = &known.verdicts[rte_jhash_32b(ip->s6_addr32, 4, hash) % VERDICTS];

	pthread_mutex_lock(&known.lock);
	struct verdict verdict = *slot;

	pthread_mutex_unlock(&known.lock);
	if (verdict.client == rule->client && verdict.client_hash == hash &&
	    ip_equal(&verdict.ip, ip) && clock_now() < verdict.expires)
		return verdict.matches;
	if (!may_block)
		return MATCH_UNKNOWN;
	enum match match =
		++name_lookups > NAME_LOOKUPS_MAX ? MATCH_UNKNOWN : ask_name_service(rule, ip);

	name_lookups--;
	if (match != MATCH_UNKNOWN) {
		pthread_mutex_lock(&known.lock);
		*slot = (struct verdict){ *ip, rule->client, hash, match,
					  clock_now() + VERDICT_LIFETIME };
		pthread_mutex_unlock(&known.lock);
	}
	return match;
}

/* Such as 192.168.1.*, which a host could otherwise meet by choosing its own name. */
static bool is_address_pattern(const char *pattern)
{
	return !pattern[strspn(pattern, "0123456789.*?[]-!^")];
}

static enum match match_rule(const struct export_rule *rule, const struct in6_addr *ip,
			     bool may_block)
{
	switch (rule->kind) {
	case CLIENT_HOST:
	case CLIENT_NETWORK:
		return in_subnets(rule->subnets, rule->subnet_count, ip);
	case CLIENT_NEIGHBOUR:
		return is_neighbour(ip);
	case CLIENT_WILDCARD:
		if (is_address_pattern(rule->client))
			return fnmatch(rule->client, ip_text(ip).text, 0) == 0;
		return match_name(rule, ip, may_block);
	case CLIENT_NETGROUP:
		return match_name(rule, ip, may_block);
	case CLIENT_ANY:
		return MATCH;
	}
	return NO_MATCH;
}

/* Of the first rule that does not rule the client out. */
static enum match match_folder(const struct export_folder *folder, const struct in6_addr *ip,
			       bool may_block, const struct export_options **options)
{
	enum match match = NO_MATCH;

	*options = NULL;
	for (size_t i = 0; i < folder->rule_count && match == NO_MATCH; i++) {
		match = match_rule(&folder->rules[i], ip, may_block);
		if (match == MATCH)
			*options = &folder->rules[i].options;
	}
	return match;
}

bool export_visible_to(const struct export_folder *folder, const struct in6_addr *ip)
{
	const struct export_options *options;

	return match_folder(folder, ip, false, &options) != NO_MATCH;
}

bool exports_may_admit(const struct in6_addr *ip)
{
	const struct export_table *table = exports_current();

	for (size_t i = 0; i < table->count; i++)
		if (export_visible_to(&table->folders[i], ip))
			return true;
	return false;
}

int admit_quietly(const struct export_folder *folder, const struct fs_call *call, bool may_block,
		  const struct export_options **options)
{
	if (match_folder(folder, &call->client, may_block, options) == MATCH_UNKNOWN)
		return may_block ? -EAGAIN : WOULD_BLOCK;
	return *options && !((*options)->secure && call->unprivileged_port) ? 0 : -EACCES;
}

int admit(const struct export_folder *folder, const struct fs_call *call, bool may_block,
	  const struct export_options **options)
{
	int status = admit_quietly(folder, call, may_block, options);

	if (status == -EACCES) {
		count(&nfs_clients_refused);
		log_event("refused %s access to %s: %s", ip_text(&call->client).text, folder->path,
			  *options ? "its port is above 1023, and the export is not 'insecure'"
				   : "it is not among the export's clients");
	}
	return status;
}
