nfs_sources += files('acl.c', 'admission.c', 'attr.c', 'create.c', 'entries.c', 'export_entry.c',
  'export_load.c', 'export_option.c', 'export_syntax.c', 'export_table.c', 'fs.c', 'identity.c',
  'inode.c', 'lookup.c', 'memo.c', 'op.c', 'pass.c', 'query.c', 'read.c', 'readdir.c', 'setattr.c',
  'signing.c', 'space.c', 'state.c', 'target.c', 'turn.c', 'watch.c', 'write.c', 'writeback.c',
  'xattr.c')
