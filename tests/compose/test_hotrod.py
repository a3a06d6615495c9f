from tests.support import hotrod
from tests.support.stacks import DOCKER_MARKS, Stack

pytestmark = DOCKER_MARKS


def test_transactions_are_whole_and_each_back_end_is_blamed_with_no_config(tmp_path):
    with Stack(tmp_path, "hotrod") as stack:
        stack.watch("up")
        stack.wait_for_answer("/dispatch?customer=123")

        assert hotrod.whole_share(stack, rounds=4) >= 0.95
        for action, service, blamed in hotrod.break_each_back_end(stack, rounds=1):
            assert blamed == [service], action
