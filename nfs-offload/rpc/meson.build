nfs_sources += files('budget.c', 'call.c', 'chunks.c', 'client.c', 'duplicates.c', 'link.c',
  'rdma.c', 'rdma_pull.c', 'rdma_push.c', 'results.c', 'server.c', 'sockets.c', 'spans.c',
  'tcp.c', 'udp.c')
