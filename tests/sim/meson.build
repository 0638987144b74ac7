# The in-memory network, which tests of the layers above use too.
sim_needs = [cmocka, roce, meson.get_compiler('c').find_library('rte_net_ring')]
sim = declare_dependency(
  link_with: static_library('sim', 'network.c', 'peers.c', dependencies: sim_needs),
  dependencies: sim_needs)

foreach name : ['congestion', 'connections', 'icrc', 'lossy', 'protection', 'transport']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: sim),
    suite: 'sim', timeout: 300)
endforeach

test('split', executable('test_split', 'test_split.c', dependencies: sim,
  link_args: ['-Wl,--wrap=rte_eth_dev_info_get,--wrap=rte_eth_dev_configure',
              '-Wl,--wrap=rte_eth_rx_queue_setup']),
  suite: 'sim')

# The NFS server on that network.
sim_server = declare_dependency(
  link_with: static_library('sim_server', 'nfs_client.c', 'nfs_wire.c', 'raw_peer.c', 'server.c',
    dependencies: [sim, nfs_offload]),
  dependencies: [sim, nfs_offload])

wrapped = []
foreach name : ['aligned_alloc', 'calloc', 'malloc', 'page_free', 'realloc', 'reallocarray']
  wrapped += '-Wl,--wrap=' + name
endforeach
test('system', executable('test_system', 'test_system.c', dependencies: sim_server,
  link_args: wrapped), suite: 'sim', timeout: 300)

test_overload = executable('test_overload', 'test_overload.c', dependencies: sim_server)
test('slow_disk', test_overload, args: '*disk', suite: 'sim', timeout: 300)
test('flood', test_overload, args: '*flood*', suite: 'sim', timeout: 300)
test('stalls', test_overload, args: '*never*', suite: 'sim', timeout: 300)

# It times itself, so it is run by hand (docs/reliability.md).
executable('measure_scale', 'measure_scale.c', dependencies: sim_server)
