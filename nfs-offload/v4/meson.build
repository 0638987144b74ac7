nfs_sources += files(
  'attributes.c', 'callback.c', 'client.c', 'compound.c', 'locations.c', 'metering.c',
  'nfs4.c', 'op_attribute.c', 'op_client.c', 'op_data.c', 'op_folder.c', 'op_handle.c', 'op_listing.c',
  'op_lock.c', 'op_open.c', 'op_sequence.c', 'op_xattr.c', 'pseudo.c', 'recovery.c',
  'registry.c', 'session.c', 'state.c', 'steps.c')
