test('dataplane', executable('test_dataplane', 'test_dataplane.c', dependencies: [cmocka, dataplane]),
  suite: 'dataplane')
