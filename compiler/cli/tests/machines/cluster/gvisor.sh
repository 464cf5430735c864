#!/bin/sh
# gVisor, for runc's shim, since Debian lacks its own. The last argument names the container.
# Debian's version takes every network of a new kernel for the node's, so it uses the pod's as it is.
gvisor="runsc --ignore-cgroups --network=host --root=/run/containerd/runc/k8s.io"
case " $* " in
    # The shim would wait for the sandbox to close its output.
    *" create "* | *" start "*) exec > /dev/null 2>&1 ;;
    # It knows only runc's words for a container that has stopped.
    *" kill "* | *" delete "*) $gvisor "$@"; exit 0 ;;
esac
$gvisor "$@" || exit
case " $* " in
    # The shim waits for a process, and a container in a sandbox has none of its own.
    *" create "*)
        for id; do :; done
        while $gvisor state "$id" | grep -qE '"(created|running)"'; do sleep 1; done &
        printf %s $! > "../$id/init.pid" ;;
esac
