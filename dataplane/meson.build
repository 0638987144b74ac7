dataplane_needs = [dpdk, threads, mnl, numa, sodium]
dataplane = declare_dependency(
  link_with: static_library('dataplane',
    'address.c', 'core.c', 'cores.c', 'counter.c', 'eal.c', 'ethdev.c', 'lane.c', 'launch.c',
    'link.c', 'listener.c', 'log.c', 'marking.c', 'meter.c', 'mirror.c', 'netdev.c', 'netlink.c', 'pause.c',
    'pool.c', 'port.c', 'prefetch.c', 'quirks.c', 'route.c', 'shared_interface.c', 'slab.c', 'socket.c', 'split.c', 'timer.c',
    'worker.c',
    include_directories: root, dependencies: dataplane_needs),
  include_directories: root, dependencies: dataplane_needs)
