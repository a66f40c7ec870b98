"""Run SciPy's and scikit-learn's installed tests against our calls, and count the outcomes.

    python tests/outside/run.py [--list] [pytest options, such as -k linkage --tb=short]

It fails if a failure has no row in `explanations.py`, or a row no test. `--list` names each row's tests.
"""

import collections
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import pytest
from explanations import DIFFERENT, NOT_APPLICABLE, ROWS
from plugin import PASSED, UNEXPLAINED, Outside, name_of

SUITES = {
    "scipy/cluster/tests/test_hierarchy.py": "SciPy cluster.hierarchy",
    "scipy/spatial/tests/test_distance.py": "SciPy spatial.distance",
    "sklearn/cluster/tests/test_k_means.py": "scikit-learn k-means",
    "sklearn/cluster/tests/test_hierarchical.py": "scikit-learn agglomerative",
    "sklearn/decomposition/tests/test_pca.py": "scikit-learn PCA",
    "sklearn/manifold/tests/test_mds.py": "scikit-learn MDS",
    "sklearn/manifold/tests/test_classical_mds.py": "scikit-learn classical MDS",
    "sklearn/metrics/cluster/tests/test_unsupervised.py": "scikit-learn silhouette",
}


def installed_suites():
    found = {}
    for file, suite in SUITES.items():
        package, _, rest = file.partition("/")
        path = Path(importlib.util.find_spec(package).origin).parent / rest
        if path.exists():
            found[path] = suite
        else:
            print(f"Left out {suite}: this install has no {file}.")
    return found


def run(paths, options):
    plugin, root = Outside(), os.path.commonpath(paths)
    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "SKLEARN_RUN_FLOAT32_TESTS": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        settings = Path(scratch, "pytest.ini")  # Ours would turn their warnings into errors.
        settings.write_text("[pytest]\naddopts = -qq --tb=no -rN --disable-warnings -p no:cacheprovider\n")
        place = ["-c", str(settings), f"--rootdir={root}", f"--confcutdir={root}"]
        status = pytest.main([*place, *options, *map(str, paths)], [plugin])
    return status, plugin.tests


def print_counts(suites, tests):
    counts = collections.Counter()
    for (verdict, _), items in tests.items():
        counts.update((suite, verdict) for item in items for suite in (suites[item.path], "All"))
    verdicts = PASSED, DIFFERENT, NOT_APPLICABLE, UNEXPLAINED
    print(f"\n{'':28}" + "".join(f"{verdict:>16}" for verdict in verdicts))
    for suite in [*suites.values(), "All"]:
        print(f"{suite:28}" + "".join(f"{counts[suite, verdict]:16}" for verdict in verdicts))


def main(arguments):
    suites, options = installed_suites(), [word for word in arguments if word != "--list"]
    status, tests = run(list(suites), options)
    for verdict, reason in sorted(tests):
        if verdict == UNEXPLAINED or (verdict != PASSED and "--list" in arguments):
            items = tests[verdict, reason]
            print(f"\n{verdict} ({len(items)}): {reason}", *map(name_of, items), sep="\n    ")
    unused = [] if options else [row for row in ROWS if (row.verdict, row.reason) not in tests]
    for row in unused:
        print(f"No test needs this row: {row.reason}")
    print_counts(suites, tests)
    return int(status or bool(unused))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
