/* librdmacm, with both ends in one process or in a parent and its child. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

#include <rdma/rdma_verbs.h>

#include "tests/verbs/check.h"

enum { NFS_PORT = 20049, NOBODY = 65534, CONSUMER_REJECT = 28, NO_LISTENER = 8 };

static struct rdma_event_channel *active, *passive;

static struct sockaddr *our_address(uint16_t port)
{
	static union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} address;

	if (gid.raw[0] == 0) {
		address.v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		memcpy(&address.v4.sin_addr, &gid.raw[12], sizeof(address.v4.sin_addr));
	} else {
		address.v6 =
			(struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
		memcpy(&address.v6.sin6_addr, &gid, sizeof(gid));
	}
	return &address.any;
}

static struct rdma_cm_event *next_event(struct rdma_event_channel *channel,
					enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	CHECK_EQUAL(rdma_get_cm_event(channel, &event), 0);
	CHECK_EQUAL(event->event, type);
	return event;
}

static void pass_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	rdma_ack_cm_event(next_event(channel, type));
}

static struct rdma_cm_id *new_id(struct rdma_event_channel **channel)
{
	struct rdma_cm_id *id;

	if (!*channel)
		CHECK(*channel = rdma_create_event_channel());
	CHECK_EQUAL(rdma_create_id(*channel, &id, channel, RDMA_PS_TCP), 0);
	return id;
}

static struct rdma_cm_id *start_listening(void)
{
	struct rdma_cm_id *listener = new_id(&passive);

	CHECK(rdma_bind_addr(listener, our_address(0)) == 0 && rdma_listen(listener, 0) == 0);
	return listener;
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	CHECK_EQUAL(rdma_create_qp(id, NULL, &init), 0);
}

static struct rdma_cm_id *resolved(struct sockaddr *address)
{
	struct rdma_cm_id *id = new_id(&active);

	CHECK_EQUAL(rdma_resolve_addr(id, NULL, address, 1000), 0);
	pass_event(active, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK_EQUAL(rdma_resolve_route(id, 1000), 0);
	pass_event(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
	add_qp(id);
	return id;
}

static struct rdma_cm_id *call(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = resolved(rdma_get_local_addr(listener));
	struct rdma_conn_param offer = { .private_data = "hello",
					 .private_data_len = sizeof("hello"),
					 .initiator_depth = 3,
					 .responder_resources = 2,
					 .retry_count = 7,
					 .rnr_retry_count = 7 };

	CHECK_EQUAL(rdma_connect(id, &offer), 0);
	return id;
}

static struct rdma_cm_id *take_request(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event = next_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	const struct rdma_conn_param *offer = &event->param.conn;
	struct rdma_cm_id *id = event->id;

	CHECK(id != event->listen_id && id->context == event->listen_id->context && id->verbs);
	CHECK(strcmp(offer->private_data, "hello") == 0);
	CHECK(offer->responder_resources == 3 && offer->initiator_depth == 2);
	rdma_ack_cm_event(event);
	return id;
}

static struct ibv_mr *message_buffer(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = rdma_reg_msgs(id, map_pages(PAGE), PAGE);

	CHECK(mr);
	return mr;
}

static void send_message(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = message_buffer(id);
	struct ibv_wc wc;

	fill(mr->addr, PAGE, 1);
	CHECK_EQUAL(rdma_post_send(id, NULL, mr->addr, PAGE, mr, IBV_SEND_SIGNALED), 0);
	CHECK(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

static struct ibv_mr *await_message(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = message_buffer(id);

	CHECK_EQUAL(rdma_post_recv(id, NULL, mr->addr, PAGE, mr), 0);
	return mr;
}

static void receive_message(struct rdma_cm_id *id, const struct ibv_mr *mr)
{
	struct ibv_wc wc;

	CHECK(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	CHECK(holds(mr->addr, PAGE, 1));
}

CASE(connect_send_and_disconnect)
{
	struct rdma_cm_id *client = call(start_listening()), *server = take_request(passive);

	add_qp(server);

	const struct ibv_mr *inbox = await_message(server);

	CHECK_EQUAL(rdma_accept(server, NULL), 0);
	pass_event(active, RDMA_CM_EVENT_ESTABLISHED);
	pass_event(passive, RDMA_CM_EVENT_ESTABLISHED);
	CHECK_EQUAL(rdma_get_src_port(client), rdma_get_dst_port(server));
	send_message(client);
	receive_message(server, inbox);
	CHECK_EQUAL(rdma_disconnect(client), 0);
	pass_event(passive, RDMA_CM_EVENT_DISCONNECTED);
	CHECK_EQUAL(rdma_disconnect(server), 0);
	pass_event(active, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_ep(client);
	rdma_destroy_ep(server);
}

CASE(rejections_give_their_reason)
{
	call(start_listening());
	CHECK_EQUAL(rdma_reject(take_request(passive), "no", sizeof("no")), 0);

	struct rdma_cm_event *event = next_event(active, RDMA_CM_EVENT_REJECTED);

	CHECK(event->status == CONSUMER_REJECT &&
	      strcmp(event->param.conn.private_data, "no") == 0);
	CHECK_EQUAL(rdma_connect(resolved(our_address(9999)), NULL), 0);
	CHECK_EQUAL(next_event(active, RDMA_CM_EVENT_REJECTED)->status, NO_LISTENER);
}

CASE(a_server_that_we_are_connected_to_may_listen_late)
{
	struct rdma_cm_id *listener = start_listening(), *first = call(listener);
	struct rdma_cm_id *server = take_request(passive);

	add_qp(server);
	CHECK_EQUAL(rdma_accept(server, NULL), 0);
	pass_event(active, RDMA_CM_EVENT_ESTABLISHED);
	pass_event(passive, RDMA_CM_EVENT_ESTABLISHED);
	CHECK_EQUAL(rdma_destroy_id(listener), 0);

	listener = new_id(&passive);
	CHECK_EQUAL(rdma_bind_addr(listener, rdma_get_peer_addr(first)), 0);
	call(listener);
	CHECK(!is_readable(active->fd, 20));
	CHECK_EQUAL(rdma_listen(listener, 0), 0);
	CHECK_EQUAL(rdma_reject(take_request(passive), NULL, 0), 0);
	CHECK_EQUAL(next_event(active, RDMA_CM_EVENT_REJECTED)->status, CONSUMER_REJECT);
}

CASE(waiting_events_follow_their_identifier_and_end_with_it)
{
	struct rdma_event_channel *other = rdma_create_event_channel();
	struct rdma_cm_id *listener = start_listening();
	struct rdma_cm_event *event;

	call(listener);
	CHECK(is_readable(passive->fd, -1));
	CHECK_EQUAL(rdma_migrate_id(listener, other), 0);
	CHECK(!is_readable(passive->fd, 0));
	CHECK(take_request(other)->channel == other);

	call(listener);
	CHECK(is_readable(other->fd, -1));
	CHECK_EQUAL(rdma_destroy_id(listener), 0);
	CHECK(!is_readable(other->fd, 0));
	CHECK_EQUAL(fcntl(other->fd, F_SETFL, O_NONBLOCK), 0);
	CHECK(rdma_get_cm_event(other, &event) == -1 && errno == EAGAIN);
	pass_event(active, RDMA_CM_EVENT_REJECTED);
}

static atomic_bool migrated;

static void *migrate(void *id)
{
	CHECK_EQUAL(rdma_migrate_id(id, rdma_create_event_channel()), 0);
	migrated = true;
	return NULL;
}

CASE(migration_waits_for_the_events_that_were_taken)
{
	struct rdma_cm_id *id = new_id(&active);
	pthread_t thread;

	CHECK_EQUAL(rdma_resolve_addr(id, NULL, our_address(9999), 1000), 0);

	struct rdma_cm_event *event = next_event(active, RDMA_CM_EVENT_ADDR_RESOLVED);

	CHECK_EQUAL(pthread_create(&thread, NULL, migrate, id), 0);
	usleep(50000);
	CHECK(!migrated);
	rdma_ack_cm_event(event);
	pthread_join(thread, NULL);
	CHECK(id->channel != active);
}

CASE(a_new_qp_comes_with_cqs_that_hold_all_its_work)
{
	struct rdma_cm_id *id = start_listening();
	struct ibv_qp_init_attr init = { .cap = { 1, 3, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	CHECK_EQUAL(rdma_create_qp(id, NULL, &init), 0);
	CHECK(init.send_cq == id->send_cq && init.recv_cq == id->recv_cq);
	CHECK(id->send_cq->cqe >= (int)init.cap.max_send_wr);
	CHECK(id->recv_cq->cqe >= (int)init.cap.max_recv_wr);
}

static struct rdma_cm_id *endpoint(int flags, const char *port)
{
	const char *host = gid.raw[0] == 0 ? "127.0.0.1" : "::1";
	struct rdma_addrinfo *info, hints = { .ai_flags = flags,
					      .ai_family = our_address(0)->sa_family,
					      .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 } };
	struct rdma_cm_id *id;

	CHECK_EQUAL(rdma_getaddrinfo(flags & RAI_PASSIVE ? NULL : host, port, &hints, &info), 0);
	CHECK_EQUAL(rdma_create_ep(&id, info, NULL, &init), 0);
	rdma_freeaddrinfo(info);
	return id;
}

CASE(synchronous_endpoints_and_a_peer_that_exits)
{
	struct rdma_cm_id *listener = endpoint(RAI_PASSIVE, "0"), *id;
	char port[sizeof("65535")];

	CHECK_EQUAL(rdma_listen(listener, 0), 0);
	snprintf(port, sizeof(port), "%u", ntohs(rdma_get_src_port(listener)));

	pid_t child = fork();

	if (child == 0) {
		CHECK(rdma_connect(endpoint(0, "9999"), NULL) == -1 && errno == ECONNREFUSED);
		id = endpoint(0, port);
		CHECK_EQUAL(rdma_connect(id, NULL), 0);
		send_message(id);
		_exit(0);
	}
	CHECK_EQUAL(rdma_get_request(listener, &id), 0);
	rdma_destroy_ep(listener);

	const struct ibv_mr *inbox = await_message(id);

	CHECK_EQUAL(rdma_accept(id, NULL), 0);
	receive_message(id, inbox);
	expect_exit(child);
	pass_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
}

static void check_reserved_ports(void)
{
	CHECK(rdma_bind_addr(new_id(&passive), our_address(80)) == -1 && errno == EACCES);
	CHECK(rdma_bind_addr(new_id(&passive), our_address(NFS_PORT)) == -1 && errno == EACCES);
}

CASE(the_nfs_port_is_for_root)
{
	check_reserved_ports();
	CHECK_EQUAL(rdma_connect(resolved(our_address(NFS_PORT)), NULL), 0);
	pass_event(active, RDMA_CM_EVENT_ESTABLISHED);

	pid_t child = fork();

	if (child == 0) {
		active = passive = NULL;
		CHECK_EQUAL(setuid(NOBODY), 0);
		check_reserved_ports();
		CHECK(rdma_connect(resolved(our_address(NFS_PORT)), NULL) == -1 && errno == EACCES);
		_exit(0);
	}
	expect_exit(child);
}
