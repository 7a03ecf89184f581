#!/bin/sh
[ "$(sh split.sh 100 3 | xargs)" = "34 33 33" ] || { echo "100 among 3 should be 34 33 33"; exit 1; }
