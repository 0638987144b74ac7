/*
 * speak-first listen|dial ADDRESS PORT: a conversation that the passive side opens. It offers some
 * memory, which the active side reads and sends back. Each side has one receive and one Read
 * credit.
 */
#include <endian.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdma/rdma_verbs.h>

static struct {
	struct {
		uint64_t address;
		uint32_t key, length;
	} offer;
	char words[16], heard[16];
} memory = { .words = "a first word" };

static void must(int result, const char *what)
{
	if (result != 0)
		err(EXIT_FAILURE, "%s", what);
}

static void await(struct rdma_cm_id *id, enum ibv_wc_opcode opcode)
{
	struct ibv_wc done;

	if ((opcode == IBV_WC_RECV ? rdma_get_recv_comp : rdma_get_send_comp)(id, &done) != 1 ||
	    done.status != IBV_WC_SUCCESS || done.opcode != opcode ||
	    (opcode == IBV_WC_RECV && done.byte_len != sizeof(memory.words)))
		errx(EXIT_FAILURE, "the completion of opcode %d is wrong", opcode);
}

static void speak(struct rdma_cm_id *id, struct ibv_mr *region, struct rdma_conn_param *terms)
{
	memory.offer.address = htobe64((uintptr_t)memory.words);
	memory.offer.key = htobe32(region->rkey);
	memory.offer.length = htobe32(sizeof(memory.words));
	must(rdma_post_recv(id, NULL, memory.heard, sizeof(memory.heard), region), "receive");
	must(rdma_accept(id, terms), "accept");
	must(rdma_post_send(id, NULL, &memory.offer, sizeof(memory.offer), region, 0), "send");
	puts("posted");
	await(id, IBV_WC_SEND);
	await(id, IBV_WC_RECV);
}

static void answer(struct rdma_cm_id *id, struct ibv_mr *region, struct rdma_conn_param *terms)
{
	must(rdma_post_recv(id, NULL, &memory.offer, sizeof(memory.offer), region), "receive");
	must(rdma_connect(id, terms), "connect");
	await(id, IBV_WC_RECV);
	must(rdma_post_read(id, NULL, memory.heard, sizeof(memory.heard), region, 0,
			    be64toh(memory.offer.address), be32toh(memory.offer.key)),
	     "read");
	await(id, IBV_WC_RDMA_READ);
	must(rdma_post_send(id, NULL, memory.heard, sizeof(memory.heard), region, 0), "send");
	await(id, IBV_WC_SEND);
}

int main(int count, char **arguments)
{
	if (count != 4)
		errx(EXIT_FAILURE, "usage: speak-first listen|dial ADDRESS PORT");

	int passive = strcmp(arguments[1], "listen") == 0;
	struct rdma_addrinfo hints = { .ai_flags = passive ? RAI_PASSIVE : 0,
				       .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_conn_param terms = { .private_data = "hello",
					 .private_data_len = 5,
					 .responder_resources = 1,
					 .initiator_depth = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;

	setlinebuf(stdout);
	must(rdma_getaddrinfo(arguments[2], arguments[3], &hints, &address), "address");
	must(rdma_create_ep(&id, address, NULL, &queues), "endpoint");
	if (passive) {
		must(rdma_listen(id, 0), "listen");
		puts("listening");
		must(rdma_get_request(id, &id), "request");
	}

	struct ibv_mr *region = rdma_reg_read(id, &memory, sizeof(memory));

	must(!region, "region");
	(passive ? speak : answer)(id, region, &terms);
	printf("heard %.16s\n", memory.heard);
	return rdma_disconnect(id);
}
