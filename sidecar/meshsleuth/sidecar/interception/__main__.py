"""`doctor` runs this in a container with a network of its own."""

import sys

from meshsleuth.common.errors import UserError
from meshsleuth.sidecar.interception.self_test import limitations

if __name__ == "__main__":
    try:
        for limitation in limitations():
            print(limitation)
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
