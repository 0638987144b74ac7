rpc_world = static_library('rpc-world', 'program.c', 'rdma_peer.c', 'world.c',
  dependencies: [sim, nfs_offload])

foreach name : ['chunks', 'rdma', 'sockets', 'xdr']
  test('rpc_' + name,
    executable('test_' + name, 'test_' + name + '.c', link_with: rpc_world,
      dependencies: [sim, nfs_offload]),
    suite: 'rpc', timeout: 120)
endforeach
