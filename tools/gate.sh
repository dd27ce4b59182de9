#!/bin/sh
# Runs the suite ci, and compares it with results/ci or replaces that baseline.
#
#   tools/gate.sh [compare|baseline]
#
# It uses the environment that `tox` has made, since installing torch again takes minutes.
set -eu
cd "$(dirname "$0")/.."
mode=${1:-compare}
bench=.tox/test/bin/bench
case $mode in
compare | baseline) ;;
*) sed -n '2,6s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;;
esac
[ -x $bench ] || { echo "There is no $bench. Run \`tox --notest\` first." >&2 && exit 2; }

out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
$bench run --suite ci --device cpu --out "$out"
case $mode in
# Times are not compared: the cells last under a second, and on shared virtual machines their times vary by
# more than the default factor of 1.5. perf/ measures speed.
compare) $bench compare results/ci "$out" --tolerance memory=1.75 --tolerance time=off ;;
baseline) $bench baseline "$out" results/ci --force ;;
esac
