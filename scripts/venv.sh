# shellcheck shell=sh
# Sourced by the scripts, from the top of the checkout: makes .venv and enters it.
# PYTHON names the interpreter, where python3 is too old.

if [ ! -e .venv/ready ]; then
    "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gdmkit needs Python 3.11 or later. Name one with PYTHON=.")'
    "${PYTHON:-python3}" -m venv .venv
    .venv/bin/python -m pip install --quiet "pip>=25.1" # for --group
    touch .venv/ready
fi
export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"
