roce_needs = [rdma, isal]
roce = declare_dependency(
  link_with: static_library('roce',
    'roce.c',
    'cm/agent.c', 'cm/calls.c', 'cm/inbound.c', 'cm/message.c', 'cm/registry.c',
    'transport/answer.c', 'transport/attributes.c', 'transport/claim.c', 'transport/completer.c',
    'transport/congestion.c', 'transport/datagram.c', 'transport/holding.c',
    'transport/lifecycle.c', 'transport/multicast.c', 'transport/receive.c',
    'transport/recovery.c', 'transport/requester.c', 'transport/responder.c',
    'transport/scheduler.c', 'transport/transmit.c',
    'wire/envelope.c', 'wire/icrc.c', 'wire/icrc_avx512.c',
    'wire/operations.c', 'wire/packet.c',
    dependencies: roce_needs),
  dependencies: roce_needs)
