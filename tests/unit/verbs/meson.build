test('memory_maps',
  executable('test_memory_maps', 'test_memory_maps.c', verbs_memory_map_sources,
    include_directories: root, dependencies: cmocka),
  suite: 'verbs')
