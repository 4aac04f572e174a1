#!/usr/bin/env bash
# Installs the project as a user does, with no extras and outside the checkout, and runs the main job:
# first from a wheel of the working tree, and then from a git URL of the last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

"${PYTHON:-python3}" -m venv env
pip() { env/bin/python -m pip --quiet --disable-pip-version-check "$@"; }

main_job() {
    rm -f shop.model report.html
    env/bin/recsys-emb fit ratings.csv --items items.csv --method als --effort quick -o shop.model
    env/bin/recsys-emb recommend shop.model 1 2 -k 5 > lists.csv
    test "$(grep -c ',personal,' lists.csv)" -eq 10
    env/bin/recsys-emb evaluate ratings.csv --method als --effort quick --report report.html > result.txt
    grep -q 'better by NDCG, beyond chance' report.html
    (env/bin/recsys-emb serve shop.model 2>&1 || true) | grep -q 'pip install fastapi uvicorn'
    diff --recursive --exclude __pycache__ "$1" env/lib/*/site-packages/recsys_emb
    echo "The main job runs from $2."
}

mkdir tree  # built apart, so that nothing left from an earlier build gets in
git -C "$root" ls-files -z --cached --others --exclude-standard | tar -C "$root" --null -T - --ignore-failed-read -c | tar -C tree -x
cp tree/data/{ratings,items}.csv .
pip wheel --no-deps --wheel-dir dist ./tree
pip install --no-compile --constraint tree/constraints.txt dist/*.whl
main_job tree/recsys_emb "the wheel"

mkdir commit
git -C "$root" archive HEAD recsys_emb | tar -C commit -x
pip uninstall --yes recsys_emb
pip install --constraint tree/constraints.txt "git+file://$root"
main_job commit/recsys_emb "a git URL"
