executable('rnicd', 'commands.c', 'control.c', 'options.c', 'rnicd.c',
  dependencies: [nfs_offload, jansson], install: true)

executable('rnic', 'rnic.c', include_directories: root, dependencies: jansson, install: true)
