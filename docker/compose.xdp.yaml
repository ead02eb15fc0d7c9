# Adds to compose.yaml: the switch runs the xdp engine on its container's veth.
# Run enable-gro on that container each time that it starts.

services:
  switch:
    command: switch --engine xdp --listen 0.0.0.0:9471 --iface eth0
    # Docker gives added capabilities only to root.
    user: "0:0"
    cap_add: [BPF, PERFMON, NET_ADMIN]
