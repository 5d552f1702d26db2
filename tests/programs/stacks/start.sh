#!/bin/bash
echo "Starting: $*"
# As root, theirs changes accounts and calls sudo, which both need capabilities.
[ "$(id -u)" != 0 ] || { echo "sudo: unable to change to root gid" && exit 1; }
export SET_BY_A_HOOK=yes
exec "$@"
