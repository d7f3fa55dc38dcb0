"""What an accept token covers."""

from ovaction.gate.change import BothSides, _tokens
from ovaction.gate.entries import Entry


def test_a_token_for_new_weights_does_not_accept_a_later_edit_of_preprocess():
    old, new = (Entry("a", "CPU", "f32", "passed", "compare", digest=digest) for digest in "12")
    assert _tokens(old, new, BothSides())[0] not in _tokens(old, new, BothSides(other_content="mean"))
