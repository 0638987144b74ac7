iwarp_needs = [rdma, isal]
iwarp = declare_dependency(
  link_with: static_library('iwarp',
    'iwarp.c',
    'cm/dialog.c', 'cm/calls.c', 'cm/opening.c',
    'stream/execute.c', 'stream/intake.c', 'stream/send.c', 'stream/stream.c',
    'wire/batch.c', 'wire/greeting.c', 'wire/segment.c',
    dependencies: iwarp_needs),
  dependencies: iwarp_needs)
