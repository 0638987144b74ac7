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
