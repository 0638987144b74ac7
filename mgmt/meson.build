executable('rnicd', 'commands.c', 'control.c', 'options.c', 'rnicd.c',
  dependencies: [nfs_offload, verbs_service, jansson], install: true)

executable('rnic', 'rnic.c', 'run_verbs.c', dependencies: [jansson, verbs_location], install: true)
