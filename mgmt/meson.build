mgmt_needs = [iwarp, nfs_offload, verbs_service, jansson, dependency('libmicrohttpd')]
mgmt = declare_dependency(
  link_with: static_library('mgmt',
    'activity.c', 'capture.c', 'census.c', 'commands.c', 'control.c', 'figures.c', 'inventory.c',
    'listeners.c', 'options.c', 'prometheus.c', 'request.c', 'telemetry.c',
    dependencies: mgmt_needs),
  dependencies: mgmt_needs)

executable('rnicd', 'rnicd.c', dependencies: [mgmt, dependency('libsystemd')], install: true)

# It takes a few plain functions from the dataplane, and loads nothing of DPDK.
executable('rnic',
  'cli/ask.c', 'cli/capture.c', 'cli/doctor.c', 'cli/doctor_device.c', 'cli/main.c', 'cli/run.c',
  'cli/show.c', 'cli/sysfs.c', 'cli/top.c',
  dependencies: [dataplane, jansson, verbs_location], install: true)
