from meshsleuth.platforms.log_lines import timed_lines


def test_lines_are_put_together_from_dockers_pieces():
    stamp = b"1970-01-01T00:00:01.500000000Z "
    terminal = [bytes([byte]) for byte in stamp + b"a b\n"]

    lines = timed_lines([stamp + b"long ", stamp + b"line\n", *terminal])

    assert list(lines) == [(1.5, "long line\n"), (1.5, "a b\n")]


def test_a_kubelets_line_may_be_cut_anywhere():
    line = b"1970-01-01T00:00:01.500000000Z no route to AZ one\n"
    for at in range(1, len(line)):
        assert list(timed_lines([line[:at], line[at:]])) == [(1.5, "no route to AZ one\n")]
