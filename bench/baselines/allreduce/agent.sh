# shellcheck shell=sh disable=SC2016
# mpirun calls this where it would call ssh, with a host's name and a command for it.
# The host rankR is the network namespace that the link ./rankR points to.
host=$1
shift
# A host name of its own keeps Open MPI from taking two hosts for one. A PID namespace that ends
# with mpirun leaves no daemon behind, even when the links vanish before it hears of the end.
exec setpriv --pdeathsig KILL nsenter --net="./$host" unshare --uts --pid --fork --kill-child \
    sh -c 'hostname "$0" && eval "$*"' "$host" "$@"
