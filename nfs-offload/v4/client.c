#include "nfs-offload/v4/client.h"

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "nfs-offload/lock/tree.h"
#include "nfs-offload/v4/nfs4.h"
#include "nfs-offload/v4/session.h"
#include "nfs-offload/v4/state.h"

/* A call in progress keeps its client's lease alive, but not for ever. */
enum { BUSY_LEASES_MAX = 3 };

COUNTER(nfs4_clients_created, "NFSv4 client ids handed out")
COUNTER(nfs4_clients_freed, "NFSv4 clients whose memory has been freed")
COUNTER(nfs4_leases_expired, "NFSv4 clients that lost their state by not renewing their lease")
COUNTER(nfs4_clients_refused, "EXCHANGE_IDs refused at the limit on clients")

atomic_uint nfs4_lease_clock;
unsigned int nfs4_lease_seconds;

REGISTRY(by_id, NFS4_CLIENTS_MAX);

/* An owner has at most a confirmed client, and an unconfirmed one that may replace it. */
struct owner_clients {
	struct record_name name;
	struct nfs4_client *by_confirmed[2];
};

static void *owners;
static void *hosts;
/* Live clients, and ended ones that keep their locks until their record is gone. */
static LIST_HEAD(, nfs4_client) clients;

static int compare_addresses(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct in6_addr));
}

static struct owner_clients *owner_find(const struct record_name *name)
{
	return tree_find(&owners, compare_record_names, name);
}

static void owner_forget_if_unused(struct owner_clients *owner)
{
	if (owner && !owner->by_confirmed[false] && !owner->by_confirmed[true])
		tree_free(&owners, compare_record_names, owner);
}

static void host_forget_if_unused(struct nfs4_host *host)
{
	if (host && !host->clients)
		tree_free(&hosts, compare_addresses, host);
}

struct nfs4_client *nfs4_client_create(struct xdr_bytes owner, uint64_t verifier, uint32_t uid,
				       const struct in6_addr *ip)
{
	struct record_name name = nfs4_record_name(owner.bytes, owner.length);
	struct owner_clients *siblings = tree_find_or_add(&owners, compare_record_names, &name,
							  sizeof(name), sizeof(*siblings));
	struct nfs4_host *host =
		tree_find_or_add(&hosts, compare_addresses, ip, sizeof(*ip), sizeof(*host));
	struct nfs4_client *client = NULL;

	if (siblings && host && host->clients < NFS4_PER_ADDRESS_MAX && !registry_is_full(&by_id))
		client = calloc(1, sizeof(*client));
	if (!client) {
		count(&nfs4_clients_refused);
		log_event("NFSv4: refused a new client from %s: too many clients",
			  ip_text(ip).text);
		owner_forget_if_unused(siblings);
		host_forget_if_unused(host);
		return NULL;
	}
	client->verifier = verifier;
	client->uid = uid;
	client->host = host;
	client->record = name;
	client->last_grant.status = NFS4ERR_SEQ_MISORDERED;
	nfs4_client_renew(client);
	host->clients++;
	siblings->by_confirmed[false] = client;
	LIST_INSERT_HEAD(&clients, client, link);
	registry_add(&by_id, &client->entry);
	count(&nfs4_clients_created);
	return client;
}

struct nfs4_client *nfs4_client_by_id(uint64_t id)
{
	struct nfs4_client *client = registry_find(&by_id, id);

	return client && !client->ended ? client : NULL;
}

struct nfs4_client *nfs4_client_by_owner(struct xdr_bytes owner, bool confirmed)
{
	struct record_name name = nfs4_record_name(owner.bytes, owner.length);
	const struct owner_clients *siblings = owner_find(&name);

	return siblings ? siblings->by_confirmed[confirmed] : NULL;
}

void nfs4_client_confirm(struct nfs4_client *client)
{
	struct owner_clients *siblings = owner_find(&client->record);
	struct nfs4_client *earlier = siblings->by_confirmed[true];

	if (earlier && earlier->host != client->host)
		log_event(
			"NFSv4: %s replaces the client at %s, which has the same name. If they are "
			"two machines, give them different host names",
			ip_text(&client->host->ip).text, ip_text(&earlier->host->ip).text);
	if (earlier)
		nfs4_client_destroy(earlier);
	siblings->by_confirmed[false] = NULL;
	siblings->by_confirmed[true] = client;
	client->confirmed = true;
}

static void drop_record(struct nfs4_client *client)
{
	if (client->recorded)
		nfs4_record_remove(&client->record);
	client->recorded = false;
}

/* Cuts the client off. Its opens and locks still stand in the way of others. */
static void end(struct nfs4_client *client)
{
	if (client->ended)
		return;

	struct owner_clients *siblings = owner_find(&client->record);

	client->ended = true;
	siblings->by_confirmed[client->confirmed] = NULL;
	owner_forget_if_unused(siblings);
	while (!LIST_EMPTY(&client->sessions))
		nfs4_session_destroy(LIST_FIRST(&client->sessions));
	drop_record(client);
}

static bool dispose(struct registered *entry)
{
	struct nfs4_client *client = container_of(entry, struct nfs4_client, entry);

	if (client->sessions_in_memory)
		return false;
	free(client);
	count(&nfs4_clients_freed);
	return true;
}

void nfs4_client_destroy(struct nfs4_client *client)
{
	end(client);
	while (!LIST_EMPTY(&client->opens))
		nfs4_open_destroy(LIST_FIRST(&client->opens));
	client->host->clients--;
	host_forget_if_unused(client->host);
	LIST_REMOVE(client, link);
	registry_retire(&by_id, &client->entry, dispose);
}

static bool has_expired(const struct nfs4_client *client, unsigned int now)
{
	unsigned int silence = now - client->renewed;
	const struct nfs4_session *session;

	if (silence <= nfs4_lease_seconds)
		return false;
	LIST_FOREACH(session, &client->sessions, link)
		if (nfs4_session_is_busy(session))
			return silence > BUSY_LEASES_MAX * nfs4_lease_seconds;
	return true;
}

void nfs4_clients_tick(void)
{
	unsigned int now = ++nfs4_lease_clock;

	for (struct nfs4_client *client = LIST_FIRST(&clients), *next; client; client = next) {
		next = LIST_NEXT(client, link);
		/* An idle mount must not hold everyone up after a restart. */
		if (client->state_count)
			client->seconds_without_state = 0;
		else if (client->recorded && ++client->seconds_without_state > nfs4_lease_seconds)
			drop_record(client);
		if (!client->ended && has_expired(client, now)) {
			if (client->state_count)
				log_event("NFSv4: the lease of %s has expired, with %u stateids",
					  ip_text(&client->host->ip).text, client->state_count);
			counter_add(&nfs4_leases_expired, client->confirmed);
			end(client);
		}
		/* RFC 5661, 8.4.3: nobody gets its locks while it could still reclaim them. */
		if (client->ended && (!client->state_count ||
				      nfs4_record_progress(&client->record) == RECORD_SETTLED))
			nfs4_client_destroy(client);
	}
}

void nfs4_clients_stop(void)
{
	while (!LIST_EMPTY(&clients)) {
		struct nfs4_client *client = LIST_FIRST(&clients);

		if (client->state_count)
			client->recorded = false;
		nfs4_client_destroy(client);
	}
}

static struct nfs4_client_summary summary_of(const struct nfs4_client *client)
{
	const struct nfs4_session *newest = LIST_FIRST(&client->sessions);

	return (struct nfs4_client_summary){
		.address = client->host->ip,
		.minor_version = newest ? newest->back.minor_version : 0,
		.sessions = client->session_count,
		.opens = client->open_count,
		.locks = client->account.ranges,
	};
}

void nfs4_visit_clients(void (*visit)(const struct nfs4_client_summary *client, void *context),
			void *context)
{
	static struct nfs4_client_summary summaries[NFS4_CLIENTS_MAX];
	const struct nfs4_client *client;
	size_t count = 0;

	locks_enter();
	LIST_FOREACH(client, &clients, link)
		if (client->confirmed && !client->ended)
			summaries[count++] = summary_of(client);
	locks_leave();
	for (size_t i = 0; i < count; i++)
		visit(&summaries[i], context);
}
