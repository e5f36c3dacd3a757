"""Run benchmarks, print them, and regenerate their pages under docs/."""

import argparse
import warnings
from importlib import import_module
from pkgutil import walk_packages

from benchmarks import harness, overview, page, suites
from benchmarks.data import MissingData


def _run(
    section: harness.Section, only: str, quick: bool
) -> tuple[list[harness.Result], list[list[str]]]:
    results, rows = [], []
    for workload in section.workloads:
        if only in workload.name:
            try:
                results.append(harness.run(workload, quick))
                print(" | ".join(page.row(results[-1])), flush=True)
            except MissingData as error:
                print(f"{workload.name}: skipped, {error}")
    if results:
        print(page.summary(results))
    try:
        for cells in section.table() if section.table and not (only or quick) else ():
            rows.append(cells)
            print(" | ".join(cells), flush=True)
    except MissingData as error:
        print(f"The rest is skipped, {error}")
    return results, rows


def main() -> None:
    sections = {
        section.key: (suite.name.rpartition(".")[2].partition("_")[0], section)
        for suite in walk_packages(suites.__path__, f"{suites.__name__}.")
        if not suite.ispkg
        for section in import_module(suite.name).SECTIONS
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(sections)}")
    parser.add_argument("--only", default="", help="just print the races with this in their name")
    parser.add_argument("--quick", action="store_true", help="just print one round on one thread")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"no such section: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    for key in arguments.sections or sections:
        name, section = sections[key]
        print(f"== {section.title}")
        results, rows = _run(section, arguments.only, arguments.quick)
        if not (arguments.only or arguments.quick):
            page.write(name, {key: page.text(section, results, rows)}, list(sections))
            overview.write()


main()
