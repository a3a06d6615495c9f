"""HotROD in four containers with no configuration: whole transactions, and who is blamed."""

import tempfile
from pathlib import Path

from tests.support import hotrod
from tests.support.stacks import Stack

ROUNDS = 40


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder), "hotrod") as stack:
        stack.watch("up")
        stack.wait_for_answer("/dispatch?customer=123")
        share = hotrod.whole_share(stack, ROUNDS)
        print(f"{share:.1%} of {ROUNDS * hotrod.USERS} transactions hold exactly one dispatch")
        for action, service, blamed in hotrod.break_each_back_end(stack, rounds=4):
            print(f"{action:6}{service:9} first: {', '.join(blamed)}")


if __name__ == "__main__":
    main()
