rdma_needs = [dataplane, verbs_headers]
rdma = declare_dependency(
  link_with: static_library('rdma',
    'attributes.c', 'cm.c', 'connection.c', 'mr.c', 'numbers.c', 'path.c', 'place.c', 'qp.c',
    'wire.c',
    dependencies: rdma_needs),
  dependencies: rdma_needs)

subdir('verbs')
