#include "roce/transport/transmit.h"

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/prefetch.h"
#include "rdma/place.h"
#include "roce/wire/icrc.h"

/* Headers, trailer and up to three pieces. A payload in more pieces is copied. */
enum { PIECES_MAX = 3, SEGMENTS_MAX = PIECES_MAX + 2 };

COUNTER(roce_page_bytes_attached, "Slab bytes sent without a copy")
COUNTER(roce_page_bytes_copied, "Slab bytes copied to be sent, since the port takes no chains")
COUNTER(roce_page_bytes_resent, "Slab bytes copied and checked to be sent again")
COUNTER(roce_pages_damaged, "Slab pages that no longer matched their CRC")
COUNTER(roce_dropped_no_neighbour, "Packets dropped because the next hop never answered")
COUNTER(roce_send_stalls, "Times that sending waited for a free frame")

struct frame {
	struct rte_mbuf *head;
	const uint8_t *ip;
	uint32_t header_bytes, pad;
};

/* The headers end where the headroom does, which leaves the payload aligned to a cache line. */
static uint8_t *write_headers(struct frame *frame, const struct envelope *envelope,
			      const struct hop *hop, const struct outgoing *packet)
{
	uint32_t inner =
		frame->header_bytes - envelope->length + packet->length + frame->pad + ICRC_BYTES;
	struct rte_mbuf *head = frame->head;

	head->data_off = RTE_PKTMBUF_HEADROOM - frame->header_bytes;
	head->pkt_len = envelope->length + inner;

	uint8_t *start = rte_pktmbuf_mtod(head, uint8_t *);
	struct bth *bth = (struct bth *)(start + envelope->length);

	envelope_write(envelope, start, &hop->mac, inner);
	*bth = (struct bth){
		.opcode = packet->opcode,
		.flags = BTH_MIGRATED | frame->pad << BTH_PAD_SHIFT |
			 (packet->solicited ? BTH_SOLICITED : 0),
		.pkey = htobe16(PKEY_DEFAULT),
		.qpn = htobe32(packet->qpn),
		.psn = htobe32(packet->psn | (packet->ack_requested ? BTH_ACK_REQUEST : 0)),
	};
	for (size_t i = 0; i < operations[packet->opcode].extension_bytes; i += sizeof(uint32_t))
		memcpy((uint8_t *)(bth + 1) + i, packet->extensions.bytes + i, sizeof(uint32_t));
	frame->ip = start + ETHER_HDR_LEN;
	return start + frame->header_bytes;
}

static void write_trailer(uint8_t *trailer, uint32_t pad, uint32_t crc)
{
	if (pad) {
		memset(trailer, 0, sizeof(uint32_t));
		crc = icrc_extend(crc, trailer, pad);
	}
	icrc_store(trailer + pad, crc);
}

static uint32_t page_crc(struct page *page)
{
	if (likely(atomic_load_explicit(&page->crc_known, memory_order_acquire)))
		return atomic_load_explicit(&page->crc, memory_order_relaxed);

	uint32_t crc = icrc_extend(0, page->bytes, PAGE_BYTES);

	page_keep_crc(page, crc);
	return crc;
}

static uint32_t copy_piece(uint32_t crc, uint8_t *to, const struct buffer *piece)
{
	if (piece->kind != BUFFER_PAGES || piece->length != PAGE_BYTES)
		return icrc_kernels.copy(crc, to, piece_bytes(piece), piece->length);
	/* With the kept CRC, a page that is damaged in memory fails at the peer. */
	memcpy(to, piece_bytes(piece), piece->length);
	return icrc_extend_by_page(crc, page_crc(piece_page(piece)));
}

static bool finish_by_copy(const struct frame *frame, uint8_t *payload, const struct qp *qp,
			   const struct outgoing *packet)
{
	uint32_t crc = icrc_start(frame->ip, payload - frame->ip);
	struct buffer piece;

	for (uint32_t done = 0; done < packet->length; done += piece.length) {
		if (!buffer_piece(qp, packet->payload, packet->offset + done, packet->length - done,
				  0, &piece))
			return false;
		if (likely(piece.kind != BUFFER_FOREIGN))
			crc = copy_piece(crc, payload + done, &piece);
		else if (piece.foreign->read(piece.foreign, piece.offset, payload + done,
					     piece.length))
			crc = icrc_extend(crc, payload + done, piece.length);
		else
			return false;
	}
	write_trailer(payload + packet->length, frame->pad, crc);
	frame->head->data_len = frame->head->pkt_len;
	return true;
}

static void release_page(void *bytes __rte_unused, void *page)
{
	page_put(page);
	prefetch_step();
}

/* The frame holds a reference of its own, since a port may keep it after the request is done. */
static void attach_page(struct rte_mbuf *segment, const struct buffer *piece)
{
	struct rte_mbuf_ext_shared_info *owner = segment->buf_addr;
	struct page *page = piece_page(piece);

	page_get(page);
	*owner = (struct rte_mbuf_ext_shared_info){ .free_cb = release_page,
						    .fcb_opaque = page,
						    .refcnt = 1 };
	rte_pktmbuf_attach_extbuf(segment, page->bytes, page_iova(page), PAGE_BYTES, owner);
	segment->data_off = piece->offset % PAGE_BYTES;
	counter_add(&roce_page_bytes_attached, piece->length);
}

static uint32_t extend_by_segment(uint32_t crc, const struct rte_mbuf *segment,
				  const struct buffer *piece)
{
	if (piece->length == PAGE_BYTES)
		return icrc_extend_by_page(crc, page_crc(piece_page(piece)));
	prefetch_step();
	return icrc_extend(crc, rte_pktmbuf_mtod(segment, uint8_t *), piece->length);
}

/* `segments` has one for each piece and one for the trailer. */
static void finish_by_chain(const struct frame *frame, const struct buffer *pieces,
			    unsigned int count, struct rte_mbuf **segments)
{
	struct rte_mbuf *last = frame->head;

	last->data_len = frame->header_bytes;
	last->nb_segs = count + 2;
	for (unsigned int i = 0; i < count; i++) {
		last = last->next = segments[i];
		if (pieces[i].kind == BUFFER_PAGES)
			attach_page(last, &pieces[i]);
		else
			memcpy(rte_pktmbuf_mtod(last, void *), piece_bytes(&pieces[i]),
			       pieces[i].length);
		last->data_len = pieces[i].length;
	}
	last = last->next = segments[count];
	last->data_len = frame->pad + ICRC_BYTES;

	/* Only now, since a wide load of headers that were just stored would stall. */
	uint32_t crc = icrc_start(frame->ip, frame->header_bytes - ETHER_HDR_LEN);

	for (unsigned int i = 0; i < count; i++)
		crc = extend_by_segment(crc, segments[i], &pieces[i]);
	write_trailer(rte_pktmbuf_mtod(last, uint8_t *), frame->pad, crc);
}

/* This core reads part of a page for its CRC, and all of it in a virtual port's driver. */
static inline void prefetch_payload(const struct ethdev *device, const struct buffer *payload,
				    uint32_t offset, uint32_t length,
				    void (*prefetch)(const void *bytes, size_t length))
{
	if (payload->kind != BUFFER_PAGES || offset >= payload->length)
		return;

	uint64_t at = payload->offset + offset, end = at + MIN(length, payload->length - offset);

	if (device->sends_in_place && (at | end) % PAGE_BYTES == 0)
		return;
	for (uint64_t stop; at < end; at = stop) {
		stop = MIN(RTE_ALIGN_FLOOR(at, PAGE_BYTES) + PAGE_BYTES, end);
		prefetch(payload->pages[at / PAGE_BYTES]->bytes + at % PAGE_BYTES, stop - at);
	}
}

void transmit_expect(const struct port *port, const struct buffer *payload, uint32_t mtu)
{
	prefetch_payload(ethdev_of(port), payload, 0, mtu, prefetch_soon);
	prefetch_step();
}

/* Returns how many pieces the payload has, or 0 if it is better copied. */
static unsigned int plan_chain(const struct qp *qp, const struct outgoing *packet,
			       struct buffer *pieces)
{
	unsigned int count = 0;
	bool has_page = false;

	if (packet->length == 0 ||
	    (packet->payload->kind != BUFFER_PAGES && packet->payload->kind != BUFFER_LIST))
		return 0;
	for (uint32_t done = 0; done < packet->length; done += pieces[count++].length) {
		if (count == PIECES_MAX || !buffer_piece(qp, packet->payload, packet->offset + done,
							 packet->length - done, 0, &pieces[count]))
			return 0;
		has_page |= pieces[count].kind == BUFFER_PAGES;
		if (pieces[count].kind != BUFFER_PAGES &&
		    (pieces[count].kind != BUFFER_BYTES ||
		     pieces[count].length > SMALL_FRAME_BYTES))
			return 0;
	}
	return has_page ? count : 0;
}

/* A peer that keeps missing a packet may be dropping it for its ICRC. */
static bool pages_are_intact(const struct buffer *pieces, unsigned int piece_count)
{
	for (const struct buffer *piece = pieces; piece < pieces + piece_count; piece++) {
		struct page *page = piece->kind == BUFFER_PAGES ? piece_page(piece) : NULL;

		if (page && page_crc(page) != icrc_extend(0, page->bytes, PAGE_BYTES)) {
			page->damaged = true;
			count(&roce_pages_damaged);
			log_event("a cached page changed in memory and is dropped: check the "
				  "machine's RAM");
			return false;
		}
	}
	return true;
}

static enum transmit_result build(struct frame *frame, const struct ethdev *device,
				  const struct qp *qp, const struct envelope *envelope,
				  const struct hop *hop, const struct outgoing *packet)
{
	struct buffer pieces[PIECES_MAX];
	struct rte_mbuf *segments[SEGMENTS_MAX];
	unsigned int piece_count = plan_chain(qp, packet, pieces);

	if (piece_count > 0 &&
	    likely(!packet->repeated && piece_count + 2 <= device->segments_max)) {
		if (rte_pktmbuf_alloc_bulk(device->small_frames, segments, piece_count + 2) < 0)
			return TRANSMIT_LATER;
		frame->head = segments[0];
		write_headers(frame, envelope, hop, packet);
		finish_by_chain(frame, pieces, piece_count, segments + 1);
		/* A long message has little other work to hide the next packet's fetch behind. */
		prefetch_payload(device, packet->payload, packet->offset + packet->length,
				 packet->length, prefetch_now);
		return TRANSMIT_DONE;
	}
	if (unlikely(piece_count > 0)) {
		if (packet->repeated && !pages_are_intact(pieces, piece_count))
			return TRANSMIT_FAULT;
		counter_add(packet->repeated ? &roce_page_bytes_resent : &roce_page_bytes_copied,
			    packet->length);
	}
	frame->head = frame_alloc(device, packet->length + frame->pad + ICRC_BYTES);
	if (unlikely(!frame->head))
		return TRANSMIT_LATER;
	if (likely(finish_by_copy(frame, write_headers(frame, envelope, hop, packet), qp, packet)))
		return TRANSMIT_DONE;
	rte_pktmbuf_free(frame->head);
	return TRANSMIT_FAULT;
}

static void send_to_group(struct lane *lane, struct rte_mbuf *frame)
{
	struct rte_mbuf *copy = rte_pktmbuf_copy(frame, lane->device->frames, 0, UINT32_MAX);

	if (copy)
		lane_loop_back(lane, copy);
	lane_send(lane, frame);
}

enum transmit_result transmit(struct lane *lane, const struct qp *qp,
			      const struct envelope *envelope, struct route *route,
			      const struct outgoing *packet)
{
	struct hop hop = route_hop(route);
	struct frame frame = {
		.header_bytes = envelope->length + sizeof(struct bth) +
				operations[packet->opcode].extension_bytes,
		.pad = -packet->length & 3,
	};

	if (unlikely(hop.kind == HOP_UNKNOWN)) {
		route_refresh(route);
		if (route_is_young(route))
			return TRANSMIT_LATER;
		count(&roce_dropped_no_neighbour);
		return TRANSMIT_DONE;
	}

	prefetch_step();

	enum transmit_result result = build(&frame, lane->device, qp, envelope, &hop, packet);

	if (unlikely(result != TRANSMIT_DONE))
		counter_add(&roce_send_stalls, result == TRANSMIT_LATER);
	else if (hop.kind == HOP_WIRE)
		lane_send(lane, frame.head);
	else if (hop.kind == HOP_LOCAL)
		lane_loop_back(hop.local_port == lane->device->port.number
				       ? lane
				       : lane_to(port_at(hop.local_port)),
			       frame.head);
	else
		send_to_group(lane, frame.head);
	return result;
}
