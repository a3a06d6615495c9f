from meshsleuth.contracts.logs.reader import LogReader


def entries_in(log):
    reader = LogReader()
    return [entry for line in log.split("\n") for entry in reader.feed(line, 0)] + reader.flush()


def errors_in(log):
    return [entry.error for entry in entries_in(log) if entry.error]
