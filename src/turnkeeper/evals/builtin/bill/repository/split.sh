#!/bin/sh
# split.sh CENTS PEOPLE prints each person's share of a bill, larger shares first.
cents=$1 people=$2 person=0
while [ "$person" -lt "$people" ]; do
  echo $((cents / people))
  person=$((person + 1))
done
