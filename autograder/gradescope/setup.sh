#!/usr/bin/env bash
# Gradescope runs this once, as root, to build the image. Every download happens here.
set -euo pipefail
umask 022
source=$(cd "$(dirname "$0")" && pwd)
runtime=${PS7_RUNTIME:-/opt/ps7}  # Python and the libraries: all that student code may read

python3 -m pip --version || { apt-get update && apt-get install --yes python3-pip; }
python3 -m pip install --quiet --no-cache-dir --target "$runtime/uv" "uv>=0.8"
uv=$runtime/uv/bin/uv
export UV_PYTHON_INSTALL_DIR=$runtime/python UV_NO_CACHE=1

# The base image's Python is too old, so uv fetches one, unless PS7_PYTHON names another.
if [ -n "${PS7_PYTHON:-}" ]; then
    "$uv" venv --python "$PS7_PYTHON" "$runtime/venv"
else
    "$uv" venv --managed-python --python "$(cat "$source/python-version")" "$runtime/venv"
fi

install() {
    "$uv" pip install --python "$runtime/venv" --requirements "$source/requirements.txt" \
        --constraints "$source/constraints.txt" "$@"
}
# The default build of torch gives the same scores, but is gigabytes larger.
if [ -n "${PS7_DEFAULT_TORCH:-}" ] || ! install --torch-backend cpu; then
    install
fi
chmod -R a+rX,go-w "$runtime"

PS7_ROOT=$(dirname "$source") bash "$source/run_autograder" --prepare
