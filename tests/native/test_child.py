import os
import time

import pytest

from tilewright.native.child import ChildDiedError, call_in_child


def test_a_child_may_abort_hang_or_print():
    assert call_in_child(os.write, 1, b"noise", seconds=60) == 5
    with pytest.raises(ChildDiedError, match="stopped"):
        call_in_child(os.abort, seconds=60)
    with pytest.raises(ChildDiedError, match="took more than"):
        call_in_child(time.sleep, 60, seconds=0.1)
    with pytest.raises(ChildDiedError, match="ZeroDivisionError"):
        call_in_child(divmod, 1, 0, seconds=60)
