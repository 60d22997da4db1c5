"""Runs measured cases through Shardsim's public API, and compares.

    python benchmarks/accuracy.py TABLE.csv --out P.csv    one table, or a folder of NoC traces
    python benchmarks/accuracy.py --publish                everything, into docs/ and the README

P.csv has the columns id, predicted (in the unit of the table's own figure) and skipped (a reason).
The measured columns may be empty.
"""

import argparse
import csv
import sys
from pathlib import Path

import scoring
from silicon import DEFAULT_FOLDER, read_all, read_cases
from silicon.case import predict_all


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", nargs="?", type=Path, help=f"by default, all in {DEFAULT_FOLDER}")
    parser.add_argument("--out", type=Path, metavar="P.csv")
    parser.add_argument("--publish", action="store_true", help="rewrite the documented figures")
    arguments = parser.parse_args()
    if arguments.publish and arguments.table:
        parser.error("--publish needs every table, so give none")
    try:
        cases = read_cases(arguments.table) if arguments.table else read_all(DEFAULT_FOLDER)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read the cases: {error!r}")
    if not cases:
        parser.error("there are no cases; give a table, or set SHARDSIM_REFERENCE")
    print(f"Simulating {len(cases)} cases", file=sys.stderr)
    predictions = predict_all(cases)
    if arguments.out:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        with arguments.out.open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["id", "predicted", "skipped"])
            table.writerows((case.id, *each) for case, each in zip(cases, predictions, strict=True))
    scores = scoring.score(cases, predictions)
    if scores:
        print(scoring.family_table(scores), scoring.ranking_line(scores), sep="\n\n")
    if arguments.publish:
        scoring.publish(scores)


if __name__ == "__main__":
    main()
