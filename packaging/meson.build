install_man('rnic.1', 'rnic-load.1', 'rnicd.8')

completions = get_option('datadir') / 'bash-completion/completions'
install_data('completion.bash', rename: 'rnic', install_dir: completions)
install_symlink('rnicd', pointing_to: 'rnic', install_dir: completions)
