test('lock', executable('test_lock', 'test_lock.c', dependencies: [cmocka, nfs_offload]),
  suite: 'lock')
