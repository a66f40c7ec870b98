"""Every public call has an example that runs as printed, and cites the paper of its method."""

import doctest
import inspect
import re

import pytest

import xpcluster as xc
import xpcluster.sklearn as xs


def public_calls():
    """The functions, the methods of their results, and the estimators."""
    for name in xc.__all__:
        public = getattr(xc, name)
        if not inspect.isclass(public):
            yield name, public
            continue
        for member, method in inspect.getmembers(public, callable):
            if not member.startswith("_"):
                yield method.__qualname__, method
    for name in xs.__all__:
        yield f"sklearn.{name}", getattr(xs, name)


CALLS = dict(public_calls())
# Listing these, and not the others, means that a new function must cite a paper or be named here.
WITHOUT_A_PAPER = {
    "asarray",
    "check_backends",
    "memory_budget",
    "pairwise_distances",
    "pdist",
    "scale",
    "show_backends",
}


def section(name, title):
    text = inspect.cleandoc(CALLS[name].__doc__ or "")
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", text, re.M | re.S)
    return found[1] if found else ""


@pytest.mark.parametrize("name", CALLS)
def test_the_example_runs_as_printed(name):
    # No names are supplied, so an example works when pasted into a new interpreter.
    test = doctest.DocTestParser().get_doctest(section(name, "Examples"), {}, name, None, None)
    own_name = name.rpartition(".")[2]
    assert any(f"{own_name}(" in example.source for example in test.examples), f"No example calls {name}."
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert not outcome.failed, "".join(report)


@pytest.mark.parametrize(
    "name", [name for name in CALLS if name in xc.__all__ or name.startswith("sklearn.")]
)
def test_a_method_cites_its_paper(name):
    cites = re.search(r"\(\d{4}\)\. ", section(name, "References")) is not None
    assert cites == (name not in WITHOUT_A_PAPER)
