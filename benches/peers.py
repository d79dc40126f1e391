"""Time whole fits beside the fastest peer's, at both sides' default settings.

python benches/peers.py [--rscript PATH] [WORKLOAD ...]

It needs GNU time, and R with the packages CDM, GDINA and mirt. Nothing else may run meanwhile.
"""

import argparse
import json
from pathlib import Path

import polars as pl
from tables import show
from workloads import OPTIONS, add_folder, fit, machine, run, workload

# The peer and, where it would take too long, the iterations that it runs.
PEERS = {
    "paper": ("cdm_gdm", None),
    "toefl8": ("gdina_llm", None),
    "dina6": ("gdina_dina", None),
    "gdina6": ("gdina_gdina", None),
    "mirt2": ("mirt", None),
    "booklets": ("cdm_gdm", 5),
    "skills14": ("gdina_llm", 1),
}
PROJECTED_ITERATIONS = 30
SCRIPT = Path(__file__).with_suffix(".R")


def beside_peer(name, options):
    folder, (peer, cap) = workload(options.data, name), PEERS[name]
    theirs = run(options.rscript, SCRIPT, peer, folder, *([cap] if cap else []))
    result = json.loads(theirs.output.splitlines()[-1])
    seconds = result["seconds"] * (PROJECTED_ITERATIONS / cap if cap else 1)
    ours = fit(folder, OPTIONS[name], options.repeats)
    return {
        "workload": name,
        "peer": f"{result['peer']}, projected" if cap else result["peer"],
        "peer s": seconds,
        "fit s": ours["fit"],
        "ratio": round(seconds / ours["fit"]),
        "log-likelihood gain": None if cap else ours["log_likelihood"] - result["log_likelihood"],
        "peer MB": round(theirs.megabytes),
        "MB": round(ours["megabytes"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(PEERS), help=", ".join(PEERS))
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--repeats", type=int, default=5, help="runs of gdmkit, of which the median counts")
    add_folder(parser)
    options = parser.parse_args()
    print(f"{machine()}; {run(options.rscript, '-e', 'cat(R.version.string)').output}\n")
    show(pl.DataFrame([beside_peer(name, options) for name in options.workloads]), "peers")


if __name__ == "__main__":
    main()
