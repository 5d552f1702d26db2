#!/bin/bash
echo "Starting: $*"
export SET_BY_A_HOOK=yes
exec "$@"
