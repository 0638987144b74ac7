mgmt_needs = [nfs_offload, verbs_service, jansson]
mgmt = declare_dependency(
  link_with: static_library('mgmt', 'commands.c', 'control.c', 'options.c',
    dependencies: mgmt_needs),
  dependencies: mgmt_needs)

executable('rnicd', 'rnicd.c', dependencies: mgmt, install: true)

executable('rnic', 'rnic.c', 'run_verbs.c', dependencies: [jansson, verbs_location], install: true)
