#!/bin/sh
expect() {
  got=$(sh split.sh "$1" "$2" | xargs)
  [ "$got" = "$3" ] || { echo "$1 among $2 gave $got, not $3"; exit 1; }
}
expect 100 3 "34 33 33"
expect 90 3 "30 30 30"
expect 11 4 "3 3 3 2"
expect 0 2 "0 0"
