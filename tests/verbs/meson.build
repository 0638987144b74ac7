executable('verbs-check',
  'check.c',
  'connections.c',
  'driven.c',
  'isolation.c',
  'memory.c',
  'queues.c',
  'traffic.c',
  include_directories: root,
  dependencies: [threads, dependency('libibverbs'), dependency('librdmacm')],
  override_options: verbs_plain_build)

executable('speak-first', 'speak_first.c',
  dependencies: [dependency('libibverbs'), dependency('librdmacm')],
  override_options: verbs_plain_build)
