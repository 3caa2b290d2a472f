import pytest

from experiments.planner import has_valid_emulator
from jaxplan import search


@pytest.mark.parametrize("lesion", search.LESIONS)
def test_bundled_emulator_is_valid_for_lesion(lesion):
    assert has_valid_emulator(search.planner(lesion=lesion))


def test_bundled_emulator_is_invalid_for_published_extension():
    assert not has_valid_emulator(search.planner(extension="opponent_scale"))
