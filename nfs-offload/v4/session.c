#include "nfs-offload/v4/session.h"

#include <stdlib.h>

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/random.h"

enum { REPLY_GRAIN = 256 };

COUNTER(nfs4_sessions_created, "NFSv4 sessions created")
COUNTER(nfs4_sessions_freed, "NFSv4 sessions whose memory has been freed")
COUNTER(nfs4_sessions_refused, "CREATE_SESSIONs refused at the limit on sessions")

REGISTRY(sessions, NFS4_SESSIONS_MAX);
static atomic_size_t reply_cache_bytes;

bool nfs4_session_fits(const struct nfs4_client *client)
{
	if (client->session_count < NFS4_SESSIONS_PER_CLIENT &&
	    client->host->sessions < NFS4_PER_ADDRESS_MAX && !registry_is_full(&sessions))
		return true;
	count(&nfs4_sessions_refused);
	log_event("NFSv4: refused a new session to %s: too many sessions",
		  ip_text(&client->host->ip).text);
	return false;
}

struct nfs4_session *nfs4_session_create(struct nfs4_client *client,
					 const struct channel_limits *fore)
{
	size_t size = sizeof(struct nfs4_session) + fore->slots * sizeof(struct slot);
	struct nfs4_session *session = aligned_alloc(_Alignof(struct nfs4_session), size);

	if (!session)
		return NULL;
	memset(session, 0, size);
	session->secret = random_u64();
	session->client = client;
	session->fore = *fore;
	STAILQ_INIT(&session->back.queue);
	LIST_INSERT_HEAD(&client->sessions, session, link);
	client->session_count++;
	client->sessions_in_memory++;
	client->host->sessions++;
	registry_add(&sessions, &session->entry);
	count(&nfs4_sessions_created);
	return session;
}

bool nfs4_session_is_busy(const struct nfs4_session *session)
{
	for (uint32_t i = 0; i < session->fore.slots; i++)
		if (atomic_load_explicit(&session->slots[i].holder, memory_order_acquire))
			return true;
	return false;
}

static bool dispose(struct registered *entry)
{
	struct nfs4_session *session = container_of(entry, struct nfs4_session, entry);

	if (nfs4_session_is_busy(session))
		return false;
	for (uint32_t i = 0; i < session->fore.slots; i++) {
		if (!session->slots[i].reply)
			continue;
		reply_cache_bytes -= session->slots[i].capacity;
		free(session->slots[i].reply);
	}
	session->client->sessions_in_memory--;
	free(session);
	count(&nfs4_sessions_freed);
	return true;
}

void nfs4_session_destroy(struct nfs4_session *session)
{
	session->destroyed = true;
	nfs4_backchannel_close(session);
	LIST_REMOVE(session, link);
	session->client->session_count--;
	session->client->host->sessions--;
	registry_retire(&sessions, &session->entry, dispose);
}

struct nfs4_session *nfs4_session_find(struct sessionid id)
{
	struct nfs4_session *session = registry_find(&sessions, id.id);

	return session && session->secret == id.secret ? session : NULL;
}

bool nfs4_reply_cache_is_full(void)
{
	return atomic_load_explicit(&reply_cache_bytes, memory_order_relaxed) >
	       NFS4_REPLY_CACHE_BYTES;
}

bool nfs4_slot_reserve(struct slot *slot, uint32_t bytes)
{
	if (likely(bytes <= slot->capacity))
		return true;

	uint32_t capacity = RTE_ALIGN_CEIL(bytes, REPLY_GRAIN);
	void *reply = realloc(slot->reply, capacity);

	if (!reply)
		return false;
	reply_cache_bytes += capacity - slot->capacity;
	slot->reply = reply;
	slot->capacity = capacity;
	return true;
}
