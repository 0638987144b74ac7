# shellcheck shell=bash
# Completion for rnic and rnicd.

_rnic_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$*" -- "${COMP_WORDS[COMP_CWORD]}")
}

_rnic_ports() {
	rnic ports 2>/dev/null | awk 'NR > 1 { print $1 }'
}

_rnic() {
	local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}

	COMPREPLY=()
	case $COMP_CWORD:${COMP_WORDS[1]}:$previous in
	1:*) _rnic_offer status ports qps clients exports stats latency top listeners reload reset \
		capture doctor run --help --version ;;
	*:run:run | *:run:--iwarp) _rnic_offer --iwarp "$(compgen -c -- "$word")" ;;
	*:run:* | *:--count | *:--length | *:--interval) ;;
	*:--port | 2:reset:*) _rnic_offer "$(_rnic_ports)" ;;
	2:listeners:*) _rnic_offer add remove --json ;;
	3:listeners:*) _rnic_offer rdma tcp udp ;;
	*:capture:*) [[ $word != -* ]] || _rnic_offer --port --count --length ;;
	*:top:*) _rnic_offer --interval --count --json ;;
	*) _rnic_offer --json ;;
	esac
}

_rnicd() {
	COMPREPLY=()
	if [[ ${COMP_WORDS[COMP_CWORD]} != -* ]]; then
		return
	elif [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
		_rnic_offer "$(rnicd --help | sed -n '/EAL arguments:/q; s/^  \(--[a-z-]*\).*/\1/p')"
	else
		_rnic_offer -l -a --vdev --no-huge --no-pci --in-memory --log-level --help --version --
	fi
}

complete -o default -F _rnic rnic
complete -o default -F _rnicd rnicd
