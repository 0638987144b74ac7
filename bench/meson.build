executable('rnic-load',
  files('load/client.c', 'load/main.c', 'load/mount.c', 'load/nfs3.c', 'load/nfs4.c',
    'load/pattern.c', 'load/phases.c', 'load/settings.c', 'load/tally.c'),
  dependencies: [iwarp, nfs_offload, jansson],
  install: true)

executable('rnic-distance', 'distance.c', dependencies: dataplane)

add_languages('cpp', native: false)
executable('rnic-microbench', 'micro/main.c', 'micro/micro.cc',
  dependencies: [nfs_offload, dependency('benchmark')])
