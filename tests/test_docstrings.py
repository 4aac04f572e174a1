"""`help()` and an editor are enough to use any public call."""

import inspect
import re

import pytest

import recsys_emb
import recsys_emb.core
import recsys_emb.testing

RETURNED_ONLY = ("Comparison", "Evaluation", "RatingEvaluation", "Interactions")  # users never build these
INTERNAL = re.compile(r"_.*|set_\w+_request|extra_repr|reset_parameters|without|set_freeze|describe_(gains?|test)")


def public_calls():
    """Each by name: functions, classes, and the methods that this package gives those classes."""
    calls = {}
    for module in (recsys_emb, recsys_emb.core):
        for name in module.__all__:
            value = getattr(module, name)
            if not name.endswith("Error") and name not in RETURNED_ONLY:
                calls[name] = value
            for member, method in inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else ():
                if not INTERNAL.fullmatch(member) and (getattr(method, "__module__", None) or "").startswith(
                    "recsys_emb"
                ):
                    calls[f"{name}.{member}"] = method
    return calls


CALLS = {name: call for name, call in public_calls().items() if "Error." not in name and "Scorer." not in name}
CALLS["check_scorer"] = recsys_emb.testing.check_scorer
# What a subclass writes, and never calls. The class has their example.
HOOKS = {
    name: getattr(recsys_emb.Scorer, name)
    for name in ("defaults", "learn", "score", "score_all", "search_space", "relearn")
}


@pytest.mark.parametrize("name", CALLS | HOOKS)
def test_a_public_call_documents_its_parameters_and_result_with_an_example(name):
    call = (CALLS | HOOKS)[name]
    text, signature = inspect.getdoc(call) or "", inspect.signature(call)
    parameters = [each for each in signature.parameters.values() if each.name != "self" and each.name[0] != "_"]
    documented = re.findall(r"\w+", " ".join(re.findall(r"(?m)^    ([\w*, ]+): ", text)))
    assert [each.name for each in parameters if each.name not in documented] == []
    assert "Returns:" in text or inspect.isclass(call) or signature.return_annotation in (None, "None")
    assert ">>> " in text or name in HOOKS
    annotations = [signature.return_annotation, *(each.annotation for each in parameters)]
    assert [each for each in annotations if re.fullmatch(r"(typing\.)?Any( \| None)?", str(each))] == []


@pytest.mark.parametrize("name", CALLS)
def test_a_signature_is_short_enough_to_read(name):
    """`help()` spells out every type alias, unless the module postpones its annotations."""
    assert len(str(inspect.signature(CALLS[name]))) < 600
