nfs_client = static_library('nfs_client', 'client.c', dependencies: sim_server)
foreach name, link_args : {
  'leases': [],
  'records': [],
  'memory': ['-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc'],
}
  test(name, executable('test_' + name, 'test_' + name + '.c', link_with: nfs_client,
    link_args: link_args, dependencies: sim_server), suite: 'nfs', timeout: 120)
endforeach
