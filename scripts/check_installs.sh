#!/usr/bin/env bash
# Installs the last commit from a wheel, from a git URL, and with the lowest versions that
# pyproject.toml allows, and runs each outside the checkout.
# Arguments select among the install methods: wheel, git and lowest.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
unset PYTHONPATH
cd "$work_directory"
git clone -q "$root" source

for method in ${*:-wheel git lowest}; do
  python3 -m venv "$method"
  bin=$work_directory/$method/bin
  case $method in
    wheel)
      "$bin/pip" wheel -q --no-deps --wheel-dir dist ./source
      "$bin/pip" install -q dist/*.whl
      ;;
    git) "$bin/pip" install -q "jaxplan[slurm] @ git+file://$work_directory/source" ;;
    lowest)
      "$bin/pip" install -q uv
      "$bin/uv" pip install -q --python "$bin/python" --resolution lowest-direct \
        --extra posteriors --extra slurm -r source/pyproject.toml
      "$bin/pip" install -q --no-deps ./source
      ;;
  esac
  mkdir "run-$method"
  (
    cd "run-$method"
    "$bin/python" -c '
import importlib.resources, jax, jaxplan
assert importlib.resources.files(jaxplan).joinpath("py.typed").is_file()
planner = jaxplan.search.planner()
key = jax.random.key(0)
games = jaxplan.rollout(planner, planner.init(key), jaxplan.FOUR_IN_A_ROW, key=key, participants=2, blocks=5)
jaxplan.write_moves("moves.csv", games)
print(jaxplan.fit(planner, games, key=key).table.T)'
    "$bin/jaxplan" check moves.csv
    "$bin/jaxplan" report moves.csv --extension last_move --samples 20 --repeats 1
    "$bin/python" -m experiments.scale --games 200 --layers 1 --units 50 --curve --no-line-net
  ) >"$method.log" 2>&1 || { cat "$method.log"; exit 1; }
  echo "$method: installed and ran"
done
